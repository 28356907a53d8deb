// Arithmetic on a host: into an accumulator's type, within it, and back.
#pragma once

#include "dtype.hpp"

namespace wiresum {

enum class Combine : uint8_t { kReplace, kSum, kProduct, kMin, kMax, kAnd, kOr, kXor };

// Divides by `divisor` on the way, integers towards zero. Only an accumulator can be divided.
void convert(Dtype source, const uint8_t* from, Dtype target, uint8_t* to, size_t count,
             int divisor);

// Integers wrap around. The minimum or maximum of anything and NaN is NaN.
void combine(Combine how, Dtype dtype, uint8_t* into, const uint8_t* from, size_t count);

}  // namespace wiresum
