// The codecs that put numbers into *lanes*: unsigned fields of 16, 32 or 64 bits in a word.
//
// A switch adds whole words, so no lane may ever carry into the next. Each therefore leaves
// ceil(log2 hosts) bits free, and a signed value is biased so that it is never negative. Floats
// become fixed point, at one scale for each word that all hosts agree on. Sums of integers do not
// depend on their order, so a result has the same bits whatever paths its parts took.
// docs/numerics.md has the format and its error.
#include <algorithm>
#include <array>
#include <limits>

#include "codec.hpp"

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

// Guarded lanes give each *run* of so many words a *floor*: the exponent of its least value. The
// greatest floor of all hosts tells how large some term of every sum in that run is. In a longer
// run of dense data, every host would too often have some tiny value.
constexpr size_t kRunWords = 8;

// The first entry of a summary of floats says whether any is NaN or infinite. Each word's exponent
// follows, and a run's floor stands before its words' exponents.
size_t floor_entry(size_t word) { return 1 + word / kRunWords * (kRunWords + 1); }
size_t exponent_entry(bool guarded, size_t word) {
  return guarded ? floor_entry(word) + 1 + word % kRunWords : 1 + word;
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
void summarize_floats(bool guarded, const uint8_t* values, size_t count, int hosts,
                      uint8_t* summary) {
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
    store<typename R::Entry>(summary, exponent_entry(guarded, first / R::kPerWord),
                             (largest + rounding) >> R::kFraction);
  }
  store<typename R::Entry>(summary, 0, all_finite ? 0 : 1);
  if (guarded) summarize_floors<R>(values, count, summary);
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

// Integers that 64 bits cannot sum are split into halves, each in a word of its own.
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
  if (bits <= 16) return visitor(uint16_t{});
  if (bits <= 32) return visitor(uint32_t{});
  visitor(uint64_t{});
}

// A virtual function cannot be compiled for AVX2 too, so each hands its work to this.
template <typename Body>
WIRESUM_KERNEL void vectorized(Body body) {
  body();
}

// Calls visit(number, offset of its values, their count, offset of its words) for each stripe.
template <typename T, typename Visit>
void each_stripe(Stripe stripe, size_t count, Visit visit) {
  vectorized([=] {
    for (size_t i = 0, first = 0; first < count; ++i, first += stripe.elements) {
      const size_t length = std::min(stripe.elements, count - first);
      visit(i, first * sizeof(T), length, i * stripe.words * kWordBytes);
    }
  });
}

// A stripe is a word of lanes. If any host has NaN or an infinity, a word of marks follows it.
template <typename R>
class FloatLanes final : public Codec {
 public:
  explicit constexpr FloatLanes(bool guarded) : guarded_(guarded) {}

  Dtype summary_dtype() const override { return R::kWide ? Dtype::kUint16 : Dtype::kUint8; }

  size_t summary_length(size_t count) const override {
    const size_t words = ceil_div(count, R::kPerWord);
    return 1 + words + (guarded_ ? ceil_div(words, kRunWords) : 0);
  }

  void summarize(const uint8_t* values, size_t count, int hosts, uint8_t* summary) const override {
    vectorized([=] { summarize_floats<R>(guarded_, values, count, hosts, summary); });
  }

  Stripe stripe(Terms terms) const override { return {R::kPerWord, marked(terms) ? 2U : 1U}; }

  void pack(Terms terms, size_t first, const uint8_t* values, size_t count,
            uint8_t* words) const override {
    each_stripe<T>(stripe(terms), count, [=](size_t i, size_t from, size_t length, size_t to) {
      pack_floats<R>(values + from, length, shift_of(terms, first + i), terms.hosts, words + to);
      if (marked(terms)) pack_marks<R>(values + from, length, words + to + kWordBytes);
    });
  }

  void unpack(Terms terms, size_t first, const uint8_t* words, size_t count,
              uint8_t* values) const override {
    each_stripe<T>(stripe(terms), count, [=](size_t i, size_t to, size_t length, size_t from) {
      unpack_floats<R>(words + from, length, shift_of(terms, first + i), terms.hosts, terms.divisor,
                       values + to);
      if (marked(terms)) unpack_marks<R>(words + from + kWordBytes, length, values + to);
    });
  }

  bool find_faint(Terms terms, size_t first, const uint8_t* words, const uint8_t* values,
                  size_t count, Places& places) const override {
    bool any = false;
    if constexpr (R::kLaneBits > 16) {
      if (!guarded_) return false;
      each_stripe<T>(stripe(terms), count, [&](size_t i, size_t own, size_t length, size_t sums) {
        // Under a high floor, a small sum only means that large terms have cancelled.
        const int floor = entry(terms, floor_entry(first + i));
        if (floor > 0 && floor - R::kBias + shift_of(terms, first + i) >= kEnoughBits<R>) return;
        any |= each_faint<R>(words + sums, values + own, length, terms.hosts, [&](size_t lane) {
          // A sum with a mark is NaN or infinite, whatever its lane holds.
          if (marked(terms) && load<typename R::Lane>(words + sums + kWordBytes, lane) != 0) return;
          places.push_back(uint32_t(i * R::kPerWord + lane));
        });
      });
    }
    return any;
  }

 private:
  using T = typename R::Element;

  static int entry(Terms terms, size_t i) { return load<typename R::Entry>(terms.summary, i); }
  static bool marked(Terms terms) { return entry(terms, 0) != 0; }

  // The power of two that turns the stripe's floats into integers which just fit their lanes.
  int shift_of(Terms terms, size_t number) const {
    const int exponent = entry(terms, exponent_entry(guarded_, number)) - R::kBias + 1;
    return R::kLaneBits - 1 - spare_bits(terms.hosts) - exponent;
  }

  bool guarded_;
};

// The summary is one entry: the bits that the values need. They take the narrowest lanes that fit.
template <typename T>
class IntegerLanes final : public Codec {
 public:
  size_t summary_length(size_t /*count*/) const override { return 1; }

  void summarize(const uint8_t* values, size_t count, int, uint8_t* summary) const override {
    vectorized([=] { summary[0] = bits_needed<T>(values, count); });
  }

  Stripe stripe(Terms terms) const override {
    const int bits = sum_bits(terms);
    return {kWordBytes / (bits <= 16 ? 2 : bits <= 32 ? 4 : 8), bits > 64 ? 2U : 1U};
  }

  void pack(Terms terms, size_t, const uint8_t* values, size_t count,
            uint8_t* words) const override {
    each_stripe<T>(stripe(terms), count, [=](size_t, size_t from, size_t length, size_t to) {
      if (sum_bits(terms) > 64) return pack_split<T>(values + from, length, words + to);
      with_lane(sum_bits(terms), [&](auto lane) {
        pack_integers<T, decltype(lane)>(values + from, length, terms.hosts, words + to);
      });
    });
  }

  void unpack(Terms terms, size_t, const uint8_t* words, size_t count,
              uint8_t* values) const override {
    const int hosts = terms.hosts;
    const int divisor = terms.divisor;
    each_stripe<T>(stripe(terms), count, [=](size_t, size_t to, size_t length, size_t from) {
      if (sum_bits(terms) > 64)
        return unpack_split<T>(words + from, length, hosts, divisor, values + to);
      with_lane(sum_bits(terms), [&](auto lane) {
        unpack_integers<T, decltype(lane)>(words + from, length, hosts, divisor, values + to);
      });
    });
  }

 private:
  static int sum_bits(Terms terms) { return terms.summary[0] + spare_bits(terms.hosts); }
};

template <typename T>
class Verbatim final : public Codec {
 public:
  Stripe stripe(Terms /*terms*/) const override { return {kWordBytes / sizeof(T), 1}; }

  void pack(Terms, size_t, const uint8_t* values, size_t count, uint8_t* words) const override {
    std::memcpy(words, values, count * sizeof(T));
  }

  void unpack(Terms, size_t, const uint8_t* words, size_t count, uint8_t* values) const override {
    std::memcpy(values, words, count * sizeof(T));
  }
};

class BigEndian16 final : public Codec {
 public:
  Stripe stripe(Terms /*terms*/) const override { return {kWordBytes / sizeof(uint16_t), 1}; }

  void pack(Terms, size_t, const uint8_t* values, size_t count, uint8_t* words) const override {
    for (size_t i = 0; i < count; ++i) store_big(words, i, load<uint16_t>(values, i));
  }

  void unpack(Terms, size_t, const uint8_t* words, size_t count, uint8_t* values) const override {
    for (size_t i = 0; i < count; ++i) store(values, i, load_big<uint16_t>(words, i));
  }
};

template <typename Kind, bool... Options>
constexpr Kind kCodec{Options...};

}  // namespace

const Codec& codec_for(Encoding encoding, Dtype element) {
  if (encoding == Encoding::kComparable) {
    if (element == Dtype::kUint16) return kCodec<BigEndian16>;
    return kCodec<Verbatim<uint8_t>>;
  }
  return *with_element(element, [=](auto e) -> const Codec* {
    using T = decltype(e);
    if (encoding == Encoding::kVerbatim) return &kCodec<Verbatim<T>>;
    if constexpr (kIsFloat<T>) {
      if constexpr (sizeof(T) <= 4) {
        if (encoding == Encoding::kNarrowLanes)
          return &kCodec<FloatLanes<Real<T, uint16_t>>, false>;
      }
      using Full = FloatLanes<Real<T, std::conditional_t<sizeof(T) <= 4, uint32_t, uint64_t>>>;
      return encoding == Encoding::kGuardedLanes ? &kCodec<Full, true> : &kCodec<Full, false>;
    } else {
      return &kCodec<IntegerLanes<T>>;
    }
  });
}

}  // namespace wiresum
