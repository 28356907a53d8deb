#include "device_memory.hpp"

#include <algorithm>

namespace wiresum {
namespace {

// The axes, innermost first, of the largest box that starts at this element and has at most
// `count`.
std::vector<Axis> box_at(const Tensor& tensor, size_t first, size_t count) {
  std::vector<Axis> box;
  for (const Axis& axis : tensor.axes()) {
    const size_t length = std::min(axis.length - first % axis.length, count);
    if (length > 0) box.push_back({length, axis.stride});
    if (length < axis.length) break;
    first /= axis.length;
    count /= axis.length;
  }
  return box;
}

// A GPU copies a matrix at a time. Its rows are the innermost axis if that has no gaps, and else
// single elements. They are stacked along the longest axis that is left, and a loop does the rest.
// Returns the box's elements.
template <typename Visit>
size_t each_matrix(const std::vector<Axis>& box, size_t element, Rows rows, Visit visit) {
  struct Loop {
    size_t length;
    ptrdiff_t device_stride;
    size_t host_stride;
  };
  std::vector<Loop> loops;
  size_t bytes = element;
  for (const auto& [length, stride] : box) {
    if (loops.empty() && stride == ptrdiff_t(bytes)) {
      rows.width *= length;
    } else {
      loops.push_back({length, stride, bytes});
    }
    bytes *= length;
  }
  const auto stackable = [&](const Loop& loop) {
    const size_t pitch = std::max<size_t>(loop.device_stride, loop.host_stride);
    const bool fits = loop.device_stride >= ptrdiff_t(rows.width) && pitch <= Device::kLongestPitch;
    return fits ? loop.length : 0;
  };
  const auto longest = std::max_element(
      loops.begin(), loops.end(), [&](auto& a, auto& b) { return stackable(a) < stackable(b); });
  if (longest != loops.end() && stackable(*longest) > 0) {
    rows.count = longest->length;
    rows.device_pitch = longest->device_stride;
    rows.host_pitch = longest->host_stride;
    loops.erase(longest);
  }
  for (size_t matrix = 0; matrix < bytes / (rows.width * rows.count); ++matrix) {
    Rows each = rows;
    size_t index = matrix;
    for (const Loop& loop : loops) {
      each.device += ptrdiff_t(index % loop.length) * loop.device_stride;
      each.host += index % loop.length * loop.host_stride;
      index /= loop.length;
    }
    visit(each);
  }
  return bytes / element;
}

}  // namespace

void DeviceMemory::copy(StreamHandle stream, Direction direction, Run run, uint8_t* staging) const {
  while (run.count > 0) {
    const auto [part, first, count] = Slice{&tensor_, run.first, run.count}.head();
    const size_t element = size_of(part->dtype());
    const size_t copied =
        each_matrix(box_at(*part, first, count), element,
                    {part->address_of(first), staging + run.place * element, element},
                    [&](const Rows& rows) { device().copy(stream, direction, rows); });
    run = {run.first + copied, run.count - copied, run.place + copied};
  }
}

}  // namespace wiresum
