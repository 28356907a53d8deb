#include "checksum.hpp"

#include <array>

namespace wiresum {
namespace {

constexpr size_t kLanes = 8;
constexpr size_t kRow = kLanes * sizeof(uint32_t);

uint64_t mixed(uint64_t state, uint64_t value) {
  const uint64_t product = (state ^ value) * 0x9e3779b97f4a7c15U;
  return product ^ product >> 32;
}

}  // namespace

// Fletcher's two sums, in lanes that are wide enough not to wrap. The second depends on where a
// word stands, so changes that cancel in the first show in it.
WIRESUM_KERNEL uint32_t checksum(const void* data, size_t size) {
  const auto* bytes = static_cast<const uint8_t*>(data);
  std::array<uint64_t, kLanes> sums{};
  std::array<uint64_t, kLanes> weighted{};
  const auto add = [&](const uint8_t* row) {
    for (size_t i = 0; i < kLanes; ++i) weighted[i] += sums[i] += load<uint32_t>(row, i);
  };
  size_t done = 0;
  for (; done + kRow <= size; done += kRow) add(bytes + done);
  std::array<uint8_t, kRow> last{};
  if (done < size) std::memcpy(last.data(), bytes + done, size - done);
  add(last.data());

  uint64_t state = size;
  for (size_t i = 0; i < kLanes; ++i) state = mixed(mixed(state, sums[i]), weighted[i]);
  return uint32_t(state);
}

}  // namespace wiresum
