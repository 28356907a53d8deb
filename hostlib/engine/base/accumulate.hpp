// Arithmetic on a host: into an accumulator's type, within it, and back.
#pragma once

#include "dtype.hpp"

namespace wiresum {

enum class Combine : uint8_t { kReplace, kSum, kProduct, kMin, kMax, kAnd, kOr, kXor };

// Divides by `divisor` on the way, integers towards zero. Only an accumulator can be divided.
void convert(Dtype source, const uint8_t* from, Dtype target, uint8_t* to, size_t count,
             int divisor);

// Integers wrap around. The minimum or maximum of anything and NaN is NaN. `to` may be either term.
void combine(Combine how, Dtype dtype, const uint8_t* left, const uint8_t* right, uint8_t* to,
             size_t count);

struct Term {
  Dtype dtype;
  const uint8_t* values;
};

// Combines two or more terms from left to right in an accumulator, and converts the result as
// `convert` does. It passes over each just once, and `to` may be any of them.
struct Reduction {
  Combine how;
  Dtype accumulator;
  Dtype result;
  int divisor;

  void operator()(const Term* terms, size_t number, uint8_t* to, size_t count) const;
};

}  // namespace wiresum
