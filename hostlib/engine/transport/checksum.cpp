#include "checksum.hpp"

#include <array>

namespace wiresum {
namespace {

using Row = uint64_t __attribute__((vector_size(32)));  // four pairs of 32-bit words

// The processor's own prefetching stops at each page's end.
constexpr size_t kPrefetch = 1024;

struct Sums {
  Row plain{};
  Row weighted{};

  void add(const Row& row) { weighted += plain += row; }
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
  const auto add = [&](const uint8_t* from) {
    Row row{};
    std::memcpy(&row, from, sizeof(Row));
    pairs.add(row);
    upper.add(row >> 32);
  };
  size_t done = 0;
  for (; done + kPrefetch < size; done += 2 * sizeof(Row)) {
    __builtin_prefetch(bytes + done + kPrefetch);
    add(bytes + done);
    add(bytes + done + sizeof(Row));
  }
  for (; done + sizeof(Row) <= size; done += sizeof(Row)) add(bytes + done);
  std::array<uint8_t, sizeof(Row)> last{};
  if (done < size) std::memcpy(last.data(), bytes + done, size - done);
  add(last.data());

  uint64_t state = size;
  for (size_t i = 0; i < sizeof(Row) / sizeof(uint64_t); ++i) {
    state = mixed(state, pairs.plain[i] - (upper.plain[i] << 32));
    state = mixed(state, pairs.weighted[i] - (upper.weighted[i] << 32));
    state = mixed(mixed(state, upper.plain[i]), upper.weighted[i]);
  }
  return uint32_t(state);
}

}  // namespace wiresum
