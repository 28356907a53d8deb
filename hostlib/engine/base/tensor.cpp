#include "tensor.hpp"

#include <algorithm>

namespace wiresum {

Tensor::Tensor(void* data, Dtype dtype, const std::vector<Axis>& axes, Memory memory)
    : data_(static_cast<uint8_t*>(data)), dtype_(dtype), memory_(memory), element_(size_of(dtype)) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    count_ *= axis->length;
    if (axis->length == 1) continue;
    if (!axes_.empty() && axes_.back().stride * ptrdiff_t(axes_.back().length) == axis->stride) {
      axes_.back().length *= axis->length;
    } else {
      axes_.push_back(*axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, ptrdiff_t(element_)});
}

uint8_t* Tensor::address_of(size_t index) const {
  uint8_t* address = data_;
  for (const Axis& axis : axes_) {
    address += ptrdiff_t(index % axis.length) * axis.stride;
    index /= axis.length;
  }
  return address;
}

// Calls visit(address, position in the range, a value of the element's type).
template <typename Visit>
void Tensor::each_element(size_t first, size_t count, Visit visit) const {
  with_element(dtype_, [&](auto element) {
    const Axis inner = axes_[0];
    for (size_t done = 0; done < count;) {
      uint8_t* address = address_of(first + done);
      const size_t run = std::min(count - done, inner.length - (first + done) % inner.length);
      for (size_t i = 0; i < run; ++i)
        visit(address + ptrdiff_t(i) * inner.stride, done + i, element);
      done += run;
    }
  });
}

const uint8_t* Slice::read(Bytes& spare) const {
  if (tensor->contiguous()) return address();
  spare.resize(bytes());
  tensor->each_element(first, count,
                       [to = spare.data()](const uint8_t* at, size_t i, auto element) {
                         std::memcpy(to + i * sizeof(element), at, sizeof(element));
                       });
  return spare.data();
}

void Slice::scatter(const uint8_t* from) const {
  tensor->each_element(first, count, [from](uint8_t* at, size_t i, auto element) {
    std::memcpy(at, from + i * sizeof(element), sizeof(element));
  });
}

}  // namespace wiresum
