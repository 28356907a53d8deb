#include "checksum.hpp"

#include <array>

namespace wiresum {
namespace {

// A lane holds a pair of 32-bit words, and a row has one for each lane.
constexpr size_t kLanes = 8;
constexpr size_t kRowBytes = kLanes * sizeof(uint64_t);

struct Sums {
  std::array<uint64_t, kLanes> plain{};
  std::array<uint64_t, kLanes> weighted{};

  void add(size_t lane, uint64_t value) { weighted[lane] += plain[lane] += value; }
};

uint64_t mixed(uint64_t state, uint64_t value) {
  const uint64_t product = (state ^ value) * 0x9e3779b97f4a7c15U;
  return product ^ product >> 32;
}

}  // namespace

// Fletcher's two sums, in lanes that are wide enough not to wrap. The second depends on where a
// word stands, so changes that cancel in the first show in it. To spare unpacking, it sums the
// pairs and their upper words. The lower words' sums are the difference.
WIRESUM_KERNEL uint32_t checksum(const void* data, size_t size) {
  const auto* bytes = static_cast<const uint8_t*>(data);
  Sums pairs;
  Sums upper;
  const auto add = [&](const uint8_t* row) {
#pragma GCC unroll 1  // unrolled, it would not be vectorised
    for (size_t lane = 0; lane < kLanes; ++lane) {
      pairs.add(lane, load<uint64_t>(row, lane));
      upper.add(lane, load<uint64_t>(row, lane) >> 32);
    }
  };
  size_t done = 0;
  for (; done + kRowBytes <= size; done += kRowBytes) {
    prefetch_ahead(bytes + done);
    add(bytes + done);
  }
  std::array<uint8_t, kRowBytes> last{};
  if (done < size) std::memcpy(last.data(), bytes + done, size - done);
  add(last.data());

  uint64_t state = size;
  for (size_t i = 0; i < kLanes; ++i) {
    state = mixed(state, pairs.plain[i] - (upper.plain[i] << 32));
    state = mixed(state, pairs.weighted[i] - (upper.weighted[i] << 32));
    state = mixed(mixed(state, upper.plain[i]), upper.weighted[i]);
  }
  return uint32_t(state);
}

}  // namespace wiresum
