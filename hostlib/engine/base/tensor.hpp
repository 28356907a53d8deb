// A caller's array, addressed by flat C-order index whatever its strides.
#pragma once

#include "dtype.hpp"

namespace wiresum {

struct Axis {
  size_t length;
  ptrdiff_t stride;  // bytes
};

// Whose memory a tensor is in, which decides what the engine may do with it.
enum class Memory : uint8_t {
  kHost,    // the caller's. It lasts until the call has returned, so it can be sent in place
  kEngine,  // the engine's. Any later step may free it, so what is sent from it is copied
};

class Tensor {
 public:
  Tensor(void* data, Dtype dtype, const std::vector<Axis>& axes, Memory memory = Memory::kHost);
  Tensor(Bytes& bytes, Dtype dtype, Memory memory = Memory::kEngine)
      : Tensor(bytes.data(), dtype, {{bytes.size() / size_of(dtype), ptrdiff_t(size_of(dtype))}},
               memory) {}

  Dtype dtype() const { return dtype_; }
  Memory memory() const { return memory_; }
  size_t count() const { return count_; }
  size_t bytes() const { return count_ * element_; }

  // Where that element and those after it lie side by side. Null if the tensor has gaps.
  uint8_t* address_of(size_t index) const {
    return contiguous() ? data_ + index * element_ : nullptr;
  }

  // Elements [first, first + count) side by side: in place if they lie so, else in `spare`.
  const uint8_t* read(size_t first, size_t count, Bytes& spare) const;

  // Has `fill` write those elements side by side, and puts them in their places.
  template <typename Fill>
  void write(size_t first, size_t count, Bytes& spare, Fill fill) const {
    if (contiguous()) return fill(data_ + first * element_);
    spare.resize(count * element_);
    fill(spare.data());
    scatter(first, count, spare.data());
  }

 private:
  bool contiguous() const { return axes_.size() == 1 && axes_[0].stride == ptrdiff_t(element_); }
  void scatter(size_t first, size_t count, const uint8_t* from) const;
  template <typename Visit>
  void each_element(size_t first, size_t count, Visit visit) const;

  uint8_t* data_;
  Dtype dtype_;
  Memory memory_;
  size_t element_;  // bytes
  size_t count_ = 1;
  std::vector<Axis> axes_;  // innermost first, merged where they continue each other
};

// Elements of a tensor that follow each other.
struct Slice {
  const Tensor* tensor;
  size_t first;
  size_t count;

  Dtype dtype() const { return tensor->dtype(); }
  size_t bytes() const { return count * size_of(dtype()); }
  Slice part(size_t offset, size_t length) const { return {tensor, first + offset, length}; }
  const uint8_t* read(Bytes& spare) const { return tensor->read(first, count, spare); }

  template <typename Fill>
  void write(Bytes& spare, Fill fill) const {
    tensor->write(first, count, spare, fill);
  }
};

}  // namespace wiresum
