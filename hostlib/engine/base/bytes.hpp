// Bytes, time and unaligned big-endian access: the vocabulary of every other file.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames and lanes assume little-endian");

// Compiles a function for AVX2 too, and picks one form when the library loads. TSan cannot have
// that, since the code that picks would run before TSan has started.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !__SANITIZE_THREAD__
#define WIRESUM_KERNEL __attribute__((target_clones("avx2", "default"), flatten))
#else
#define WIRESUM_KERNEL
#endif

namespace wiresum {

// A word is the unit that a switch adds.
constexpr size_t kWordBytes = 256;

constexpr size_t kCacheLine = 64;

using Bytes = std::vector<uint8_t>;

// A span of time, or an instant on the driver's clock.
using Time = std::chrono::nanoseconds;
constexpr Time kNever = Time::max();

template <typename T>
T load(const void* from, size_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const uint8_t*>(from) + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void store(void* to, size_t index, T value) {
  std::memcpy(static_cast<uint8_t*>(to) + index * sizeof(T), &value, sizeof(T));
}

template <typename To, typename From>
To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return load<To>(&value);
}

// For a loop that reads this address. The processor's own prefetching stops at each page's end.
inline void prefetch_ahead(const uint8_t* address) {
  constexpr uintptr_t kPage = 4096;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not go so far beyond its array
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + kPage));
}

inline uint16_t swapped(uint16_t value) { return __builtin_bswap16(value); }
inline uint32_t swapped(uint32_t value) { return __builtin_bswap32(value); }
inline uint64_t swapped(uint64_t value) { return __builtin_bswap64(value); }

template <typename T>
T load_big(const void* from, size_t index) {
  return swapped(load<T>(from, index));
}

template <typename T>
void store_big(void* to, size_t index, T value) {
  store(to, index, swapped(value));
}

// A header field: big-endian, with no alignment and so no padding around it.
template <typename T>
class Big {
 public:
  operator T() const { return load_big<T>(bytes_, 0); }
  Big& operator=(T value) {
    store_big(bytes_, 0, value);
    return *this;
  }

 private:
  uint8_t bytes_[sizeof(T)] = {};
};

constexpr size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }

// As C++20's std::erase_if, for maps.
template <typename Map, typename Predicate>
void erase_where(Map& map, Predicate goes) {
  for (auto each = map.begin(); each != map.end();) {
    each = goes(each->first, each->second) ? map.erase(each) : std::next(each);
  }
}

}  // namespace wiresum
