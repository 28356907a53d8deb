// Element types, and exact conversions for the two that C++17 lacks.
#pragma once

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <type_traits>

#include "bytes.hpp"

namespace wiresum {

// kInt128 is never a tensor's type. It accumulates 64-bit integers whose mean is wanted.
enum class Dtype : uint8_t {
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kInt128,
};

using Int128 = __int128_t;

// 2^exponent, for an exponent that a normal double can have.
inline double power(int exponent) {
  return bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// A 16-bit IEEE float with `Fraction` stored bits of significand.
template <int Fraction>
class Half {
 public:
  Half() = default;

  // Rounds once, to nearest even. A detour through float would round twice.
  explicit Half(double value) {
    const double magnitude = std::fabs(value);
    uint64_t bits = kInfinity;
    if (std::isnan(value)) {
      bits |= 1U << (Fraction - 1);
    } else if (magnitude < power(1 - kBias)) {
      bits = static_cast<uint64_t>(std::rint(magnitude * power(kBias - 1 + Fraction)));
    } else if (magnitude < power(kBias + 1)) {
      constexpr int kDropped = 52 - Fraction;
      const auto wide = bit_cast<uint64_t>(magnitude) - (uint64_t{1023 - kBias} << 52);
      bits = (wide + (uint64_t{1} << (kDropped - 1)) - 1 + ((wide >> kDropped) & 1)) >> kDropped;
    }
    bits_ = static_cast<uint16_t>(bits | (std::signbit(value) ? 0x8000U : 0U));
  }

  // The same for a float, without branches, so that loops of it are vectorised.
  explicit Half(float value) {
    constexpr int kDropped = 23 - Fraction;
    const uint32_t magnitude = bit_cast<uint32_t>(value) & 0x7fffffffU;
    const uint32_t wide = magnitude - (uint32_t{127 - kBias} << 23);
    uint32_t bits = (wide + (1U << (kDropped - 1)) - 1 + ((wide >> kDropped) & 1)) >> kDropped;
    if constexpr (kBias != 127) {
      // The last place of this float is our least subnormal, so an addition to it does the
      // rounding.
      constexpr uint32_t kAnchor = uint32_t{127 - kBias + kDropped + 1} << 23;
      const float anchored = bit_cast<float>(magnitude) + bit_cast<float>(kAnchor);
      const bool normal = magnitude >= uint32_t{128 - kBias} << 23;
      bits = normal ? std::min(bits, uint32_t{kInfinity}) : bit_cast<uint32_t>(anchored) - kAnchor;
    }
    if (magnitude > 0x7f800000U) bits = kInfinity | 1U << (Fraction - 1);
    bits_ = static_cast<uint16_t>(bits | (bit_cast<uint32_t>(value) >> 16 & 0x8000U));
  }

  operator float() const {
    if constexpr (kBias == 127) {
      return bit_cast<float>(uint32_t{bits_} << 16);
    } else {
      const uint32_t magnitude = bits_ & 0x7fffU;
      const uint32_t moved = magnitude << (23 - Fraction);
      // Integer arithmetic for normal values, so that no subnormal float slows the processor.
      uint32_t wide = moved + (uint32_t{127 - kBias} << 23);
      if (magnitude >= kInfinity) wide = moved | 0x7f800000U;
      const float subnormal = float(int32_t(magnitude)) * float(power(1 - kBias - Fraction));
      if (magnitude < (1U << Fraction)) wide = bit_cast<uint32_t>(subnormal);
      return bit_cast<float>(wide | ((bits_ & 0x8000U) << 16));
    }
  }

 private:
  static constexpr int kBias = (1 << (14 - Fraction)) - 1;
  static constexpr uint32_t kInfinity = 0x7fffU >> Fraction << Fraction;

  uint16_t bits_ = 0;
};

using Float16 = Half<10>;
using Bfloat16 = Half<7>;

template <typename T>
constexpr bool kIsFloat =
    std::is_floating_point_v<T> || std::is_same_v<T, Float16> || std::is_same_v<T, Bfloat16>;

// Calls `visitor` with a value of the C++ type of a tensor's elements.
template <typename Visitor>
auto with_element(Dtype dtype, Visitor visitor) {
  switch (dtype) {
    case Dtype::kInt8: return visitor(int8_t{});
    case Dtype::kInt16: return visitor(int16_t{});
    case Dtype::kInt32: return visitor(int32_t{});
    case Dtype::kInt64: return visitor(int64_t{});
    case Dtype::kUint8: return visitor(uint8_t{});
    case Dtype::kUint16: return visitor(uint16_t{});
    case Dtype::kUint32: return visitor(uint32_t{});
    case Dtype::kUint64: return visitor(uint64_t{});
    case Dtype::kFloat16: return visitor(Float16{});
    case Dtype::kBfloat16: return visitor(Bfloat16{});
    case Dtype::kFloat32: return visitor(float{});
    case Dtype::kFloat64: return visitor(double{});
    default: throw std::invalid_argument("not the dtype of a tensor");
  }
}

// The same for whatever hosts combine in.
template <typename Visitor>
auto with_accumulator(Dtype dtype, Visitor visitor) {
  return dtype == Dtype::kInt128 ? visitor(Int128{}) : with_element(dtype, visitor);
}

inline size_t size_of(Dtype dtype) {
  return with_accumulator(dtype, [](auto value) { return sizeof(value); });
}

}  // namespace wiresum
