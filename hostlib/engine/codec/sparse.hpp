// A chunk's sparse array of floats, in which the hosts sum again what the lanes held too coarsely.
// docs/numerics.md says which elements those are.
#pragma once

#include <variant>

#include "accumulate.hpp"
#include "codec.hpp"
#include "tensor.hpp"

namespace wiresum {

// Its values are float64 for tensors of float64, and else float32.
class Sparse {
 public:
  explicit Sparse(Dtype element = Dtype::kFloat32);

  // This is the same on every host. Until it is true, all their arrays are empty.
  bool in_use() const { return in_use_; }

  // Takes those at `places` among the `values` of a block, which starts at the element `first`.
  // Blocks may come in any order, but each only once.
  void insert(size_t first, Dtype dtype, const uint8_t* values, const Places& places);

  // Appends the entries in [first, first + count). Each is the number of elements that it skips, in
  // LEB128, and then its value.
  void encode(size_t first, size_t count, Bytes& message) const;

  // Adds a peer's entries of that range to these, or replaces these. Throws if they make no sense.
  void absorb(size_t first, size_t count, Combine how, const uint8_t* message, size_t size);

  // Writes only those elements that have an entry.
  void scatter(const Slice& target, int divisor) const;

 private:
  template <typename Value>
  struct Entry {
    uint32_t place;
    Value value;
  };

  Dtype dtype_;
  std::variant<std::vector<Entry<float>>, std::vector<Entry<double>>> entries_;  // by place
  bool in_use_ = false;
};

}  // namespace wiresum
