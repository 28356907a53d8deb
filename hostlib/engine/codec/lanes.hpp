// Numbers as lanes of the words that switches add. docs/numerics.md has the format and its error.
#pragma once

#include "dtype.hpp"

namespace wiresum {

struct Form {
  Dtype element;
  bool narrow = false;   // floats of up to 32 bits take lanes of 16; for at most 128 hosts
  bool guarded = false;  // faint sums will be looked for; never in narrow lanes
};

// A segment's *summary* is what its hosts must agree on before they pack it, in a form that
// they can agree on by taking maxima. For integers it is one entry: the bits that they need. For
// floats the first entry says whether any is NaN or infinite, and each word's exponent follows.
// In a guarded form each *run* of a few words also has a *floor*: the exponent of its least value.
// The greatest floor of all hosts tells how large some term of every sum in that run is.
Dtype summary_dtype(Dtype element);
size_t summary_length(Form form, size_t count);
void summarize(Form form, const uint8_t* values, size_t count, int hosts, uint8_t* summary);

// Indices of elements, in rising order.
using Places = std::vector<uint32_t>;

// The packing of one segment. Its unit is a *stripe*: a word of lanes, and for some segments a
// second word with the integers' upper halves, or with marks for NaN and the infinities.
class Lanes {
 public:
  // `summary` is the agreed one, and outlives this.
  Lanes(Form form, const uint8_t* summary, int hosts, int divisor);

  // For elements that nobody adds to. They travel as they are.
  explicit Lanes(Dtype element);

  size_t stripe_elements() const;
  size_t stripe_words() const { return paired_ ? 2 : 1; }

  // Both start at a stripe's first element. `words` is zeroed before packing.
  void pack(size_t stripe, const uint8_t* values, size_t count, uint8_t* words) const;
  void unpack(size_t stripe, const uint8_t* words, size_t count, uint8_t* values) const;

  // A sum of floats is *faint* if it fills so little of its lane that rounding may have spoilt it,
  // unless its floor shows that large terms have merely cancelled.
  // Returns whether any in `words` is, and lists those where this host's `values` are not zero.
  bool find_faint(size_t stripe, const uint8_t* words, const uint8_t* values, size_t count,
                  Places& places) const;

 private:
  template <typename Visit>
  void each_stripe(size_t count, Visit visit) const;
  template <typename R>
  int shift_of(size_t stripe) const;

  Form form_;
  const uint8_t* summary_ = nullptr;
  int hosts_ = 1;
  int divisor_ = 1;
  int lane_bits_ = 64;
  bool paired_ = false;
};

}  // namespace wiresum
