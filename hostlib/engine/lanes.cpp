#include "lanes.hpp"

#include <algorithm>
#include <limits>

#include "packet.hpp"

namespace wiresum {
namespace {

int bit_length(uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

// ceil(log2 hosts): with these left free in every lane, no sum carries out of it.
int spare_bits(int hosts) { return std::max(1, bit_length(hosts - 1)); }

// The 16-bit floats are packed as the float that they convert to exactly.
template <typename T>
struct Real {
  static constexpr bool kWide = std::is_same_v<T, double>;
  using Value = std::conditional_t<kWide, double, float>;
  using Lane = std::conditional_t<kWide, uint64_t, uint32_t>;
  using Entry = std::conditional_t<kWide, uint16_t, uint8_t>;
  static constexpr int kBits = sizeof(Lane) * 8;
  static constexpr int kFraction = std::numeric_limits<Value>::digits - 1;
  static constexpr int kBias = std::numeric_limits<Value>::max_exponent - 1;
  static constexpr size_t kPerWord = kWordBytes / sizeof(Lane);
  static constexpr Lane kMagnitude = ~Lane{0} >> 1;
  static constexpr Lane kInfinity = kMagnitude >> kFraction << kFraction;

  static Lane bits(const uint8_t* values, size_t i) {
    return bit_cast<Lane>(static_cast<Value>(load<T>(values, i)));
  }
  static Lane finite(Lane bits) { return (bits & kMagnitude) < kInfinity ? bits : 0; }
};

// Multiplies by 2^exponent in two steps, since a double's own scale can be beyond a double.
class Scale {
 public:
  explicit Scale(int exponent)
      : first_(power(exponent / 2)), second_(power(exponent - exponent / 2)) {}
  double operator()(double value) const { return value * first_ * second_; }

 private:
  double first_;
  double second_;
};

// The nearest integer, ties to even, in two's complement.
template <typename Lane>
Lane rounded(double value) {
  if constexpr (sizeof(Lane) == 4) {
    return static_cast<Lane>(bit_cast<uint64_t>(value + 0x1.8p52));
  } else {
    return static_cast<Lane>(static_cast<int64_t>(std::rint(value)));
  }
}

template <typename T>
void summarize_floats(const uint8_t* values, size_t count, int hosts, uint8_t* summary) {
  using R = Real<T>;
  using Lane = typename R::Lane;
  // A value that rounds up to the next power of two must count as that power, or it would carry.
  const int dropped = R::kFraction + 1 - (R::kBits - 1 - spare_bits(hosts));
  const Lane rounding = dropped > 0 ? Lane{1} << (dropped - 1) : 0;
  Lane largest_of_all = 0;
  for (size_t first = 0; first < count; first += R::kPerWord) {
    Lane largest = 0;
    for (size_t i = first; i < std::min(count, first + R::kPerWord); ++i) {
      const Lane magnitude = R::bits(values, i) & R::kMagnitude;
      largest_of_all = std::max(largest_of_all, magnitude);
      largest = std::max(largest, R::finite(magnitude));
    }
    store<typename R::Entry>(summary, 1 + first / R::kPerWord,
                             (largest + rounding) >> R::kFraction);
  }
  store<typename R::Entry>(summary, 0, largest_of_all >= R::kInfinity ? 1 : 0);
}

template <typename T>
uint8_t bits_needed(const uint8_t* values, size_t count) {
  std::make_unsigned_t<T> used = 0;
  for (size_t i = 0; i < count; ++i) {
    const T value = load<T>(values, i);
    if constexpr (std::is_signed_v<T>) {
      used |= value < 0 ? ~value : value;
    } else {
      used |= value;
    }
  }
  return static_cast<uint8_t>(bit_length(used) + (std::is_signed_v<T> ? 1 : 0));
}

// Every lane is biased by half its range, the spare bits aside, so that it is unsigned.
template <typename Lane>
Lane bias(int hosts) {
  return static_cast<Lane>(Lane{1} << (sizeof(Lane) * 8 - 1 - spare_bits(hosts)));
}

template <typename T>
void pack_floats(const uint8_t* values, size_t count, int shift, int hosts, uint8_t* word) {
  using R = Real<T>;
  using Lane = typename R::Lane;
  const Scale scale(shift);
  const Lane offset = bias<Lane>(hosts);
  for (size_t i = 0; i < count; ++i) {
    const auto value = bit_cast<typename R::Value>(R::finite(R::bits(values, i)));
    store_big<Lane>(word, i, rounded<Lane>(scale(value)) + offset);
  }
}

template <typename T>
void unpack_floats(const uint8_t* word, size_t count, int shift, int hosts, int divisor,
                   uint8_t* values) {
  using Lane = typename Real<T>::Lane;
  const Scale scale(-shift);
  const Lane offset = bias<Lane>(hosts) * static_cast<Lane>(hosts);
  for (size_t i = 0; i < count; ++i) {
    const auto sum = static_cast<std::make_signed_t<Lane>>(load_big<Lane>(word, i) - offset);
    store(values, i, static_cast<T>(scale(static_cast<double>(sum) / divisor)));
  }
}

// A mark counts, in two halves of 16 bits, the hosts with plus and with minus infinity. NaN
// counts as both, since their sum is NaN.
constexpr uint32_t kPlus = 1U << 16;
constexpr uint32_t kMinus = 1;

template <typename T>
void pack_marks(const uint8_t* values, size_t count, uint8_t* word) {
  for (size_t i = 0; i < count; ++i) {
    const auto value = static_cast<typename Real<T>::Value>(load<T>(values, i));
    if (std::isfinite(value)) continue;
    store_big(word, i, (value < 0 ? 0 : kPlus) | (value > 0 ? 0 : kMinus));
  }
}

template <typename T>
void unpack_marks(const uint8_t* word, size_t count, uint8_t* values) {
  using Limits = std::numeric_limits<double>;
  for (size_t i = 0; i < count; ++i) {
    const auto mark = load_big<uint32_t>(word, i);
    const bool plus = mark >= kPlus;
    const bool minus = mark % kPlus != 0;
    if (plus && minus) {
      store(values, i, static_cast<T>(Limits::quiet_NaN()));
    } else if (plus || minus) {
      store(values, i, static_cast<T>(plus ? Limits::infinity() : -Limits::infinity()));
    }
  }
}

template <typename T>
T divided(Int128 sum, int divisor) {
  return static_cast<T>(divisor == 1 ? sum : sum / divisor);
}

template <typename T, typename Lane>
void pack_integers(const uint8_t* values, size_t count, int hosts, uint8_t* word) {
  const Lane offset = std::is_signed_v<T> ? bias<Lane>(hosts) : 0;
  for (size_t i = 0; i < count; ++i) {
    store_big<Lane>(word, i, static_cast<Lane>(load<T>(values, i)) + offset);
  }
}

template <typename T, typename Lane>
void unpack_integers(const uint8_t* word, size_t count, int hosts, int divisor, uint8_t* values) {
  const Int128 offset = std::is_signed_v<T> ? Int128{bias<Lane>(hosts)} * hosts : 0;
  for (size_t i = 0; i < count; ++i) {
    store(values, i, divided<T>(load_big<Lane>(word, i) - offset, divisor));
  }
}

template <typename T>
constexpr uint64_t kSplitBias = std::is_signed_v<T> ? uint64_t{1} << 63 : 0;

template <typename T>
void pack_split(const uint8_t* values, size_t count, uint8_t* words) {
  for (size_t i = 0; i < count; ++i) {
    const uint64_t biased = static_cast<uint64_t>(load<T>(values, i)) + kSplitBias<T>;
    store_big(words, i, biased & 0xffffffffU);
    store_big(words + kWordBytes, i, biased >> 32);
  }
}

template <typename T>
void unpack_split(const uint8_t* words, size_t count, int hosts, int divisor, uint8_t* values) {
  for (size_t i = 0; i < count; ++i) {
    const Int128 sum =
        (Int128{load_big<uint64_t>(words + kWordBytes, i)} << 32) + load_big<uint64_t>(words, i);
    store(values, i, divided<T>(sum - Int128{kSplitBias<T>} * hosts, divisor));
  }
}

template <typename Visitor>
void with_lane(int bits, Visitor visitor) {
  if (bits == 16) return visitor(uint16_t{});
  if (bits == 32) return visitor(uint32_t{});
  visitor(uint64_t{});
}

}  // namespace

Dtype summary_dtype(Dtype element) {
  return element == Dtype::kFloat64 ? Dtype::kUint16 : Dtype::kUint8;
}

size_t summary_length(Dtype element, size_t count) {
  return with_element(element, [count](auto e) {
    using T = decltype(e);
    return 1 + (kIsFloat<T> ? ceil_div(count, Real<T>::kPerWord) : 0);
  });
}

WIRESUM_KERNEL
void summarize(Dtype element, const uint8_t* values, size_t count, int hosts, uint8_t* summary) {
  with_element(element, [=](auto e) {
    using T = decltype(e);
    if constexpr (kIsFloat<T>) {
      summarize_floats<T>(values, count, hosts, summary);
    } else {
      summary[0] = bits_needed<T>(values, count);
    }
  });
}

Lanes::Lanes(Dtype element, const uint8_t* summary, int hosts, int divisor)
    : element_(element), summary_(summary), hosts_(hosts), divisor_(divisor) {
  with_element(element, [this](auto e) {
    using T = decltype(e);
    if constexpr (kIsFloat<T>) {
      lane_bits_ = Real<T>::kBits;
      paired_ = load<typename Real<T>::Entry>(summary_) != 0;
    } else {
      const int needed = summary_[0] + spare_bits(hosts_);
      lane_bits_ = needed <= 16 ? 16 : needed <= 32 ? 32 : 64;
      paired_ = needed > 64;
    }
  });
}

Lanes::Lanes(Dtype element) : element_(element), lane_bits_(int(8 * size_of(element))) {}

size_t Lanes::stripe_elements() const { return kWordBytes * 8 / lane_bits_; }

// Calls visit(element, stripe, offset of its values, their count, offset of its words).
template <typename Visit>
void Lanes::each_stripe(size_t count, Visit visit) const {
  with_element(element_, [&](auto e) {
    const size_t step = stripe_elements();
    for (size_t stripe = 0; stripe * step < count; ++stripe) {
      visit(e, stripe, stripe * step * sizeof(e), std::min(step, count - stripe * step),
            stripe * stripe_words() * kWordBytes);
    }
  });
}

// The power of two that turns the stripe's floats into integers which just fit their lanes.
template <typename T>
int Lanes::shift_of(size_t stripe) const {
  using R = Real<T>;
  const int exponent = load<typename R::Entry>(summary_, 1 + stripe) - R::kBias + 1;
  return R::kBits - 1 - spare_bits(hosts_) - exponent;
}

WIRESUM_KERNEL
void Lanes::pack(size_t stripe, const uint8_t* values, size_t count, uint8_t* words) const {
  if (summary_ == nullptr) {
    std::memcpy(words, values, count * size_of(element_));
    return;
  }
  each_stripe(count, [&](auto e, size_t i, size_t from, size_t length, size_t to) {
    using T = decltype(e);
    if constexpr (kIsFloat<T>) {
      pack_floats<T>(values + from, length, shift_of<T>(stripe + i), hosts_, words + to);
      if (paired_) pack_marks<T>(values + from, length, words + to + kWordBytes);
    } else if (paired_) {
      pack_split<T>(values + from, length, words + to);
    } else {
      with_lane(lane_bits_, [&](auto lane) {
        pack_integers<T, decltype(lane)>(values + from, length, hosts_, words + to);
      });
    }
  });
}

WIRESUM_KERNEL
void Lanes::unpack(size_t stripe, const uint8_t* words, size_t count, uint8_t* values) const {
  if (summary_ == nullptr) {
    std::memcpy(values, words, count * size_of(element_));
    return;
  }
  each_stripe(count, [&](auto e, size_t i, size_t to, size_t length, size_t from) {
    using T = decltype(e);
    if constexpr (kIsFloat<T>) {
      unpack_floats<T>(words + from, length, shift_of<T>(stripe + i), hosts_, divisor_,
                       values + to);
      if (paired_) unpack_marks<T>(words + from + kWordBytes, length, values + to);
    } else if (paired_) {
      unpack_split<T>(words + from, length, hosts_, divisor_, values + to);
    } else {
      with_lane(lane_bits_, [&](auto lane) {
        unpack_integers<T, decltype(lane)>(words + from, length, hosts_, divisor_, values + to);
      });
    }
  });
}

}  // namespace wiresum
