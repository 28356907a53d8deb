// A caller's array, addressed by flat C-order index whatever its strides.
#pragma once

#include <memory>

#include "dtype.hpp"

namespace wiresum {

struct Axis {
  size_t length;
  ptrdiff_t stride;  // bytes
};

// Whose memory a tensor is in, which decides what the engine may do with it.
enum class Memory : uint8_t {
  kHost,    // the caller's, or a call's scratch. It lasts as the call does, so it is sent in place
  kEngine,  // the engine's. Any later step may free it, so what is sent from it is copied
};

class DeviceMemory;

class Tensor {
 public:
  Tensor(void* data, Dtype dtype, const std::vector<Axis>& axes, Memory memory = Memory::kHost);
  Tensor(Bytes& bytes, Dtype dtype, Memory memory = Memory::kEngine)
      : Tensor(flat(bytes.data(), dtype, bytes.size() / size_of(dtype), memory)) {}

  static Tensor flat(void* data, Dtype dtype, size_t count, Memory memory = Memory::kHost) {
    return {data, dtype, {{count, ptrdiff_t(size_of(dtype))}}, memory};
  }

  // One or more tensors of one dtype, end to end.
  static Tensor joined(std::vector<Tensor> tensors);

  // One on a GPU has no address, and only a Copier can reach its elements.
  static Tensor on_device(std::shared_ptr<DeviceMemory> device, Dtype dtype, size_t count) {
    Tensor tensor = flat(nullptr, dtype, count);
    tensor.device_ = std::move(device);
    return tensor;
  }

  Dtype dtype() const { return dtype_; }
  Memory memory() const { return memory_; }
  size_t count() const { return count_; }
  size_t bytes() const { return count_ * element_; }
  const std::shared_ptr<DeviceMemory>& device() const { return device_; }  // null on the host

  // These two are not for a joined one.
  const std::vector<Axis>& axes() const { return axes_; }
  uint8_t* address_of(size_t index) const;

 private:
  friend struct Slice;

  struct Parts {
    std::vector<Tensor> tensors;
    std::vector<size_t> ends;  // the elements up to each one's end
  };

  bool contiguous() const { return axes_.size() == 1 && axes_[0].stride == ptrdiff_t(element_); }
  template <typename Visit>
  void each_element(size_t first, size_t count, Visit visit) const;

  uint8_t* data_;
  Dtype dtype_;
  Memory memory_;
  size_t element_;  // bytes
  size_t count_ = 1;
  std::vector<Axis> axes_;  // innermost first, merged where they continue each other
  std::shared_ptr<DeviceMemory> device_;
  std::shared_ptr<const Parts> parts_;  // of a joined one
};

// Elements of a tensor that follow each other.
struct Slice {
  const Tensor* tensor;
  size_t first;
  size_t count;

  Dtype dtype() const { return tensor->dtype(); }
  size_t bytes() const { return count * tensor->element_; }
  Slice part(size_t offset, size_t length) const { return {tensor, first + offset, length}; }

  // Of a joined tensor, those of the elements that lie in the first one's part. Else all.
  Slice head() const { return tensor->parts_ ? head_in_parts() : *this; }

  // Where the elements lie side by side. Null if they have gaps.
  uint8_t* address() const {
    const auto [owner, start, length] = head();
    return length == count && owner->contiguous() ? owner->data_ + start * owner->element_
                                                  : nullptr;
  }

  // The elements side by side: in place if they lie so, else in `spare`.
  const uint8_t* read(Bytes& spare) const;

  // Has `fill` write the elements side by side, and puts them in their places.
  template <typename Fill>
  void write(Bytes& spare, Fill fill) const {
    if (count == 0) return;
    if (uint8_t* const place = address()) return fill(place);
    spare.resize(bytes());
    fill(spare.data());
    scatter(spare.data());
  }

 private:
  Slice head_in_parts() const;
  template <typename Copy>
  void each_run(Copy copy) const;
  void scatter(const uint8_t* from) const;
};

}  // namespace wiresum
