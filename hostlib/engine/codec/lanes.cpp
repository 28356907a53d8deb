#include "lanes.hpp"

#include <algorithm>
#include <array>
#include <limits>

namespace wiresum {
namespace {

int bit_length(uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

// ceil(log2 hosts): with these left free in every lane, no sum carries out of it.
int spare_bits(int hosts) { return std::max(1, bit_length(hosts - 1)); }

// A float type in lanes of some width. The 16-bit floats are packed as the float that they convert
// to exactly.
template <typename T, typename LaneType>
struct Real {
  using Element = T;
  using Lane = LaneType;
  static constexpr bool kWide = std::is_same_v<T, double>;
  using Value = std::conditional_t<kWide, double, float>;
  using Bits = std::conditional_t<kWide, uint64_t, uint32_t>;
  using Entry = std::conditional_t<kWide, uint16_t, uint8_t>;
  static constexpr int kLaneBits = sizeof(Lane) * 8;
  static constexpr int kFraction = std::numeric_limits<Value>::digits - 1;
  static constexpr int kBias = std::numeric_limits<Value>::max_exponent - 1;
  static constexpr size_t kPerWord = kWordBytes / sizeof(Lane);
  static constexpr Bits kMagnitude = ~Bits{0} >> 1;
  static constexpr Bits kInfinity = kMagnitude >> kFraction << kFraction;

  static Bits bits(const uint8_t* values, size_t i) {
    return bit_cast<Bits>(static_cast<Value>(load<T>(values, i)));
  }
  static Bits finite(Bits bits) { return (bits & kMagnitude) < kInfinity ? bits : 0; }
};

// Calls visit(a Real) for a float, and visit(an element) for an integer.
template <typename Visit>
auto with_form(Form form, Visit visit) {
  return with_element(form.element, [=](auto e) {
    using T = decltype(e);
    if constexpr (std::is_same_v<T, double>) {
      return visit(Real<T, uint64_t>{});
    } else if constexpr (kIsFloat<T>) {
      return form.narrow ? visit(Real<T, uint16_t>{}) : visit(Real<T, uint32_t>{});
    } else {
      return visit(e);
    }
  });
}

// Multiplies by 2^exponent in two steps, since a value's own scale can be beyond its type.
template <typename Value>
class Scale {
 public:
  explicit Scale(int exponent)
      : first_(Value(power(exponent / 2))), second_(Value(power(exponent - exponent / 2))) {}
  Value operator()(Value value) const { return value * first_ * second_; }

 private:
  Value first_;
  Value second_;
};

// A loop over a whole word has a length that the compiler knows, and so no scalar tail.
template <size_t Whole, typename Body>
void each_lane(size_t count, Body body) {
  if (count == Whole) {
    for (size_t i = 0; i < Whole; ++i) body(i);
  } else {
    for (size_t i = 0; i < count; ++i) body(i);
  }
}

// In a longer run of dense data, every host would too often have some tiny value.
constexpr size_t kRunWords = 8;

// A run's floor stands in the summary before its words' exponents.
size_t floor_entry(size_t word) { return 1 + word / kRunWords * (kRunWords + 1); }
size_t exponent_entry(Form form, size_t word) {
  return form.guarded ? floor_entry(word) + 1 + word % kRunWords : 1 + word;
}

template <typename R>
void summarize_floors(const uint8_t* values, size_t count, uint8_t* summary) {
  constexpr size_t kRun = kRunWords * R::kPerWord;
  for (size_t first = 0; first < count; first += kRun) {
    typename R::Bits least = R::kInfinity;
    each_lane<kRun>(std::min(kRun, count - first), [&](size_t i) {
      least = std::min(least, R::bits(values, first + i) & R::kMagnitude);
    });
    store<typename R::Entry>(summary, floor_entry(first / R::kPerWord), least >> R::kFraction);
  }
}

template <typename R>
void summarize_floats(Form form, const uint8_t* values, size_t count, int hosts, uint8_t* summary) {
  using Bits = typename R::Bits;
  // A value that rounds up to the next power of two must count as that power, or it would carry.
  const int dropped = R::kFraction + 1 - (R::kLaneBits - 1 - spare_bits(hosts));
  const Bits rounding = dropped > 0 ? Bits{1} << (dropped - 1) : 0;
  bool all_finite = true;
  for (size_t first = 0; first < count; first += R::kPerWord) {
    const auto largest_of = [&](auto filter) {
      Bits largest = 0;
      each_lane<R::kPerWord>(std::min(R::kPerWord, count - first), [&](size_t i) {
        largest = std::max(largest, filter(R::bits(values, first + i) & R::kMagnitude));
      });
      return largest;
    };
    Bits largest = largest_of([](Bits bits) { return bits; });
    if (largest >= R::kInfinity) {
      all_finite = false;
      largest = largest_of([](Bits bits) { return R::finite(bits); });
    }
    store<typename R::Entry>(summary, exponent_entry(form, first / R::kPerWord),
                             (largest + rounding) >> R::kFraction);
  }
  store<typename R::Entry>(summary, 0, all_finite ? 0 : 1);
  if (form.guarded) summarize_floors<R>(values, count, summary);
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

template <typename R>
void pack_floats(const uint8_t* __restrict values, size_t count, int shift, int hosts,
                 uint8_t* __restrict word) {
  using Lane = typename R::Lane;
  using Value = typename R::Value;
  const Scale<Value> scale(shift);
  const Lane offset = bias<Lane>(hosts);
  each_lane<R::kPerWord>(count, [&](size_t i) {
    const Value whole = std::rint(scale(bit_cast<Value>(R::finite(R::bits(values, i)))));
    store_big<Lane>(word, i, Lane(std::make_signed_t<typename R::Bits>(whole)) + offset);
  });
}

template <typename R>
void unpack_floats(const uint8_t* __restrict word, size_t count, int shift, int hosts, int divisor,
                   uint8_t* __restrict values) {
  using Lane = typename R::Lane;
  using T = typename R::Element;
  const Lane offset = bias<Lane>(hosts) * static_cast<Lane>(hosts);
  const auto sum = [&](size_t i) {
    return static_cast<std::make_signed_t<Lane>>(load_big<Lane>(word, i) - offset);
  };
  if constexpr (std::is_same_v<T, float>) {
    // Floats round just once too, where no result is subnormal and dividing is only scaling.
    const int halvings = shift + __builtin_ctz(divisor);
    if ((divisor & (divisor - 1)) == 0 && halvings < R::kBias) {
      const auto scale = float(power(-halvings));
      return each_lane<R::kPerWord>(count,
                                    [&](size_t i) { store(values, i, float(sum(i)) * scale); });
    }
  }
  const Scale<double> scale(-shift);
  for (size_t i = 0; i < count; ++i) {
    store(values, i, static_cast<T>(scale(static_cast<double>(sum(i)) / divisor)));
  }
}

// A mark counts, in the two halves of its lane, the hosts with plus and with minus infinity. NaN
// counts as both, since their sum is NaN.
template <typename R>
constexpr auto kPlus = typename R::Lane(typename R::Lane{1} << R::kLaneBits / 2);

template <typename R>
void pack_marks(const uint8_t* values, size_t count, uint8_t* word) {
  for (size_t i = 0; i < count; ++i) {
    const auto value = bit_cast<typename R::Value>(R::bits(values, i));
    if (std::isfinite(value)) continue;
    store_big<typename R::Lane>(word, i, (value < 0 ? 0 : kPlus<R>) | (value > 0 ? 0 : 1));
  }
}

template <typename R>
void unpack_marks(const uint8_t* word, size_t count, uint8_t* values) {
  using Limits = std::numeric_limits<double>;
  using T = typename R::Element;
  for (size_t i = 0; i < count; ++i) {
    const auto mark = load_big<typename R::Lane>(word, i);
    const bool plus = mark >= kPlus<R>;
    const bool minus = mark % kPlus<R> != 0;
    if (plus && minus) {
      store(values, i, static_cast<T>(Limits::quiet_NaN()));
    } else if (plus || minus) {
      store(values, i, static_cast<T>(plus ? Limits::infinity() : -Limits::infinity()));
    }
  }
}

// Each host rounds by up to half a unit of its lane of w bits. So where a sum or one of its terms
// has at least 2^(w - 19) units, the error is at most hosts * 2^(18 - w) of that. Each bit more
// here would about double the faint sums of heavy-tailed gradients.
template <typename R>
constexpr int kEnoughBits = R::kLaneBits - 19;

// Calls found(i) for each faint sum to which this host gave something, and returns whether any sum
// is faint. Zeros are faint too, since no host can tell them from what another has rounded away.
template <typename R, typename Found>
bool each_faint(const uint8_t* word, const uint8_t* values, size_t count, int hosts, Found found) {
  using Lane = typename R::Lane;
  using Raw = std::conditional_t<sizeof(typename R::Element) == 2, uint16_t, typename R::Bits>;
  const Lane limit = (Lane{1} << kEnoughBits<R>)+Lane(hosts);  // rounding may have added those
  const Lane lowest = bias<Lane>(hosts) * Lane(hosts) - limit;
  const auto faint = [&](size_t i) { return load_big<Lane>(word, i) - lowest <= 2 * limit; };
  Lane any = 0;
  each_lane<R::kPerWord>(count, [&](size_t i) { any |= Lane(faint(i)); });
  if (any == 0) return false;

  // Real gradients have zeros in most words, so the lanes are tested at once and read in eights.
  std::array<uint8_t, R::kPerWord> flags{};
  each_lane<R::kPerWord>(count, [&](size_t i) {
    flags[i] = uint8_t(faint(i)) & uint8_t(Raw(load<Raw>(values, i) << 1) != 0);
  });
  for (size_t eight = 0; eight < R::kPerWord / 8; ++eight) {
    for (auto left = load<uint64_t>(flags.data(), eight); left != 0; left &= left - 1) {
      found(8 * eight + __builtin_ctzll(left) / 8);
    }
  }
  return true;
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

size_t summary_length(Form form, size_t count) {
  return with_form(form, [=](auto e) -> size_t {
    if constexpr (std::is_integral_v<decltype(e)>) {
      return 1;
    } else {
      const size_t words = ceil_div(count, decltype(e)::kPerWord);
      return 1 + words + (form.guarded ? ceil_div(words, kRunWords) : 0);
    }
  });
}

WIRESUM_KERNEL
void summarize(Form form, const uint8_t* values, size_t count, int hosts, uint8_t* summary) {
  with_form(form, [=](auto e) {
    using T = decltype(e);
    if constexpr (std::is_integral_v<T>) {
      summary[0] = bits_needed<T>(values, count);
    } else {
      summarize_floats<T>(form, values, count, hosts, summary);
    }
  });
}

Lanes::Lanes(Form form, const uint8_t* summary, int hosts, int divisor)
    : form_(form), summary_(summary), hosts_(hosts), divisor_(divisor) {
  with_form(form, [this](auto e) {
    using T = decltype(e);
    if constexpr (std::is_integral_v<T>) {
      const int needed = summary_[0] + spare_bits(hosts_);
      lane_bits_ = needed <= 16 ? 16 : needed <= 32 ? 32 : 64;
      paired_ = needed > 64;
    } else {
      lane_bits_ = T::kLaneBits;
      paired_ = load<typename T::Entry>(summary_) != 0;
    }
  });
}

Lanes::Lanes(Dtype element) : form_{element}, lane_bits_(int(8 * size_of(element))) {}

size_t Lanes::stripe_elements() const { return kWordBytes * 8 / lane_bits_; }

// Calls visit(form, stripe, offset of its values, their count, offset of its words).
template <typename Visit>
void Lanes::each_stripe(size_t count, Visit visit) const {
  const size_t step = stripe_elements();
  const size_t width = size_of(form_.element);
  with_form(form_, [&](auto e) {
    for (size_t stripe = 0; stripe * step < count; ++stripe) {
      visit(e, stripe, stripe * step * width, std::min(step, count - stripe * step),
            stripe * stripe_words() * kWordBytes);
    }
  });
}

// The power of two that turns the stripe's floats into integers which just fit their lanes.
template <typename R>
int Lanes::shift_of(size_t stripe) const {
  const int exponent =
      load<typename R::Entry>(summary_, exponent_entry(form_, stripe)) - R::kBias + 1;
  return R::kLaneBits - 1 - spare_bits(hosts_) - exponent;
}

WIRESUM_KERNEL
void Lanes::pack(size_t stripe, const uint8_t* values, size_t count, uint8_t* words) const {
  if (summary_ == nullptr) {
    std::memcpy(words, values, count * size_of(form_.element));
    return;
  }
  each_stripe(count, [&](auto e, size_t i, size_t from, size_t length, size_t to) {
    using T = decltype(e);
    if constexpr (!std::is_integral_v<T>) {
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
    std::memcpy(values, words, count * size_of(form_.element));
    return;
  }
  each_stripe(count, [&](auto e, size_t i, size_t to, size_t length, size_t from) {
    using T = decltype(e);
    if constexpr (!std::is_integral_v<T>) {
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

WIRESUM_KERNEL
bool Lanes::find_faint(size_t stripe, const uint8_t* words, const uint8_t* values, size_t count,
                       Places& places) const {
  bool any = false;
  each_stripe(count, [&](auto e, size_t i, size_t own, size_t length, size_t sums) {
    using T = decltype(e);
    if constexpr (!std::is_integral_v<T>) {
      if constexpr (kEnoughBits < T >> 0) {
        const int floor = load<typename T::Entry>(summary_, floor_entry(stripe + i));
        if (floor > 0 && floor - T::kBias + shift_of<T>(stripe + i) >= kEnoughBits<T>) return;
        any |= each_faint<T>(words + sums, values + own, length, hosts_, [&](size_t lane) {
          // A sum with a mark is NaN or infinite, whatever its lane holds.
          if (paired_ && load<typename T::Lane>(words + sums + kWordBytes, lane) != 0) return;
          places.push_back(uint32_t(i * T::kPerWord + lane));
        });
      }
    }
  });
  return any;
}

}  // namespace wiresum
