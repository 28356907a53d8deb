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

Tensor Tensor::joined(std::vector<Tensor> tensors) {
  if (tensors.size() == 1) return tensors.front();
  std::vector<size_t> ends;
  ends.reserve(tensors.size());
  for (const Tensor& each : tensors)
    ends.push_back((ends.empty() ? 0 : ends.back()) + each.count());
  Tensor whole = flat(nullptr, tensors.at(0).dtype(), ends.back());
  whole.parts_ = std::make_shared<const Parts>(Parts{std::move(tensors), std::move(ends)});
  return whole;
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

Slice Slice::head_in_parts() const {
  const auto& [tensors, ends] = *tensor->parts_;
  const auto end = std::upper_bound(ends.begin(), std::prev(ends.end()), first);
  const Tensor& owner = tensors[end - ends.begin()];
  return {&owner, first - (*end - owner.count()), std::min(count, *end - first)};
}

// Calls copy(address, bytes into the slice, bytes) for stretches without gaps.
template <typename Copy>
void Slice::each_run(Copy copy) const {
  for (size_t done = 0; done < count;) {
    const Slice next = part(done, count - done).head();
    const size_t offset = done * tensor->element_;
    if (next.tensor->contiguous()) {
      copy(next.address(), offset, next.bytes());
    } else {
      next.tensor->each_element(next.first, next.count, [=](uint8_t* at, size_t i, auto element) {
        copy(at, offset + i * sizeof(element), sizeof(element));
      });
    }
    done += next.count;
  }
}

const uint8_t* Slice::read(Bytes& spare) const {
  if (const uint8_t* place = address(); place != nullptr || count == 0) return place;
  spare.resize(bytes());
  each_run([to = spare.data()](const uint8_t* at, size_t offset, size_t size) {
    std::memcpy(to + offset, at, size);
  });
  return spare.data();
}

void Slice::scatter(const uint8_t* from) const {
  each_run(
      [from](uint8_t* at, size_t offset, size_t size) { std::memcpy(at, from + offset, size); });
}

}  // namespace wiresum
