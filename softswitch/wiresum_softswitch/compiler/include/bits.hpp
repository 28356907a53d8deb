// P4's bit<N> as native integers: uint64_t up to 64 bits, and Wide beyond.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace softswitch {

// An unsigned integer whose arithmetic wraps at 64 N bits. The least significant limb is first.
template <size_t N>
struct Wide {
  uint64_t limb[N];

  template <typename Op>
  Wide with(const Wide& other, Op op) const {
    Wide result;
    for (size_t i = 0; i < N; ++i) result.limb[i] = op(limb[i], other.limb[i]);
    return result;
  }

  Wide operator&(const Wide& other) const { return with(other, std::bit_and<>()); }
  Wide operator|(const Wide& other) const { return with(other, std::bit_or<>()); }
  Wide operator^(const Wide& other) const { return with(other, std::bit_xor<>()); }
  Wide operator~() const {
    return with(*this, [](uint64_t a, uint64_t /*same*/) { return ~a; });
  }

  Wide operator+(const Wide& other) const {
    Wide sum;
    unsigned char carry = 0;
#pragma GCC unroll 32
    for (size_t i = 0; i < N; ++i) {
#if defined(__x86_64__)
      unsigned long long total = 0;
      carry = _addcarry_u64(carry, limb[i], other.limb[i], &total);
#else
      const __uint128_t total = __uint128_t{limb[i]} + other.limb[i] + carry;
      carry = static_cast<unsigned char>(total >> 64);
#endif
      sum.limb[i] = static_cast<uint64_t>(total);
    }
    return sum;
  }
  Wide operator-(const Wide& other) const { return ~(~*this + other); }

  bool operator==(const Wide& other) const { return std::equal(limb, limb + N, other.limb); }
  bool operator!=(const Wide& other) const { return !(*this == other); }
  bool operator<(const Wide& other) const {
    size_t i = N - 1;
    while (i > 0 && limb[i] == other.limb[i]) --i;
    return limb[i] < other.limb[i];
  }
  bool operator>(const Wide& other) const { return other < *this; }
  bool operator<=(const Wide& other) const { return !(other < *this); }
  bool operator>=(const Wide& other) const { return !(*this < other); }
};

template <size_t N>
using Limbs = std::conditional_t<N == 1, uint64_t, Wide<N>>;

// Truncates, or extends with zeros.
template <size_t N, typename From>
Limbs<N> resize(const From& from) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(From) % 8 == 0);
  Limbs<N> to{};
  std::memcpy(&to, &from, std::min(sizeof(to), sizeof(from)));
  return to;
}

inline uint64_t shift_left(uint64_t value, uint64_t by) { return by < 64 ? value << by : 0; }
inline uint64_t shift_right(uint64_t value, uint64_t by) { return by < 64 ? value >> by : 0; }

template <size_t N>
Wide<N> shift_left(const Wide<N>& value, uint64_t by) {
  Wide<N> result{};
  for (size_t from = 0, to = by / 64; to < N; ++from, ++to) {
    result.limb[to] |= value.limb[from] << by % 64;
    if (to + 1 < N) result.limb[to + 1] = shift_right(value.limb[from], 64 - by % 64);
  }
  return result;
}

template <size_t N>
Wide<N> shift_right(const Wide<N>& value, uint64_t by) {
  Wide<N> result{};
  for (size_t from = by / 64, to = 0; from < N; ++from, ++to) {
    result.limb[to] = value.limb[from] >> by % 64;
    if (from + 1 < N) result.limb[to] |= shift_left(value.limb[from + 1], 64 - by % 64);
  }
  return result;
}

// Between a big-endian field of whole limbs and a `Wide`, in either direction.
template <size_t Size>
void copy_reversed(void* to, const void* from) {
  auto* end = static_cast<uint8_t*>(to) + Size;
  const auto* bytes = static_cast<const uint8_t*>(from);
  size_t done = 0;
#if defined(__AVX2__)
  const __m256i order = _mm256_broadcastsi128_si256(
      _mm_set_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
#pragma GCC unroll 8
  for (__m256i row; done + sizeof(row) <= Size; done += sizeof(row)) {
    std::memcpy(&row, bytes + done, sizeof(row));
    row = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(row, order), 0x4e);
    std::memcpy(end - done - sizeof(row), &row, sizeof(row));
  }
#endif
  for (uint64_t limb = 0; done < Size; done += sizeof(limb)) {
    std::memcpy(&limb, bytes + done, sizeof(limb));
    limb = __builtin_bswap64(limb);
    std::memcpy(end - done - sizeof(limb), &limb, sizeof(limb));
  }
}

// Reads the big-endian field of `Width` bits that begins `Offset` bits into `bytes`.
template <size_t Offset, size_t Width>
Limbs<(Width + 63) / 64> get_bits(const uint8_t* bytes) {
  if constexpr (Width > 64 && Width % 64 == 0 && Offset % 8 == 0) {
    Wide<Width / 64> value;
    copy_reversed<Width / 8>(&value, bytes + Offset / 8);
    return value;
  } else if constexpr (Width > 64) {
    constexpr size_t kWhole = Width / 64;
    Limbs<(Width + 63) / 64> value;
    if constexpr (Width % 64 != 0) value.limb[kWhole] = get_bits<Offset, Width % 64>(bytes);
    for (size_t i = 0; i < kWhole; ++i) {
      value.limb[kWhole - 1 - i] = get_bits<Offset + Width % 64, 64>(bytes + 8 * i);
    }
    return value;
  } else if constexpr (Offset % 8 == 0 && Width % 8 == 0) {
    uint64_t value = 0;
    std::memcpy(&value, bytes + Offset / 8, Width / 8);
    return __builtin_bswap64(value) >> (64 - Width);
  } else {
    __uint128_t span = 0;
    for (size_t i = Offset / 8; i < (Offset + Width + 7) / 8; ++i) span = span << 8 | bytes[i];
    return static_cast<uint64_t>(span >> (-(Offset + Width) % 8)) & (~uint64_t{0} >> (64 - Width));
  }
}

// Writes such a field. Fields must be written from the first to the last.
template <size_t Offset, size_t Width>
void put_bits(uint8_t* bytes, const Limbs<(Width + 63) / 64>& value) {
  if constexpr (Width > 64 && Width % 64 == 0 && Offset % 8 == 0) {
    copy_reversed<Width / 8>(bytes + Offset / 8, &value);
  } else if constexpr (Width > 64) {
    constexpr size_t kWhole = Width / 64;
    if constexpr (Width % 64 != 0) put_bits<Offset, Width % 64>(bytes, value.limb[kWhole]);
    for (size_t i = 0; i < kWhole; ++i) {
      put_bits<Offset + Width % 64, 64>(bytes + 8 * i, value.limb[kWhole - 1 - i]);
    }
  } else if constexpr (Offset % 8 == 0 && Width % 8 == 0) {
    const uint64_t big = __builtin_bswap64(value << (64 - Width));
    std::memcpy(bytes + Offset / 8, &big, Width / 8);
  } else {
    __uint128_t span = __uint128_t{value} << (-(Offset + Width) % 8);
    for (size_t i = (Offset + Width + 7) / 8; i-- > Offset / 8; span >>= 8) {
      const bool shared = i == Offset / 8 && Offset % 8 != 0;
      bytes[i] = static_cast<uint8_t>(span) | (shared ? bytes[i] : 0);
    }
  }
}

}  // namespace softswitch
