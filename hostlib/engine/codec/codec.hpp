// How a tensor's elements become the words that switches add, and how sums of those are read.
#pragma once

#include "dtype.hpp"

namespace wiresum {

enum class Encoding : uint8_t {
  kLanes,
  kGuardedLanes,  // faint sums are looked for, so that the hosts can add them again
  kNarrowLanes,   // floats of up to 32 bits take lanes of 16; for at most 128 hosts
  kVerbatim,      // for elements that nobody adds to
  kComparable,    // for a summary, whose entries switches compare as big-endian numbers
};

// What all hosts pack a segment by.
struct Terms {
  const uint8_t* summary;  // the agreed one
  int hosts;
  int divisor;  // of each sum
};

// The least unit of packing. A block is a whole number of these.
struct Stripe {
  size_t elements;
  size_t words;
};

// Indices of elements, in rising order.
using Places = std::vector<uint32_t>;

// A codec serves one dtype, and has no state.
class Codec {
 public:
  // A segment's *summary* is what its hosts must agree on before they pack it, such as exponents.
  // They agree by taking the maximum of each entry. Lengths are in entries.
  virtual Dtype summary_dtype() const { return Dtype::kUint8; }
  virtual size_t summary_length(size_t /*count*/) const { return 0; }
  virtual void summarize(const uint8_t* /*values*/, size_t /*count*/, int /*hosts*/,
                         uint8_t* /*summary*/) const {}

  virtual Stripe stripe(Terms terms) const = 0;

  // `values` and `words` start at the segment's stripe number `first`. `pack` gets zeroed words.
  virtual void pack(Terms terms, size_t first, const uint8_t* values, size_t count,
                    uint8_t* words) const = 0;
  virtual void unpack(Terms terms, size_t first, const uint8_t* words, size_t count,
                      uint8_t* values) const = 0;

  // A sum is *faint* if it fills so little of its lane that rounding may have spoilt it. Returns
  // whether any in `words` is, and lists those where this host's `values` are not zero.
  virtual bool find_faint(Terms /*terms*/, size_t /*first*/, const uint8_t* /*words*/,
                          const uint8_t* /*values*/, size_t /*count*/, Places& /*places*/) const {
    return false;
  }

 protected:
  ~Codec() = default;  // codecs are constants, since an engine may outlast the exit handlers
};

const Codec& codec_for(Encoding encoding, Dtype element);

}  // namespace wiresum
