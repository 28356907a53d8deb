// Arithmetic on a host: into an accumulator's type, within it, and back.
#pragma once

#include "dtype.hpp"

namespace wiresum {

enum class Combine : uint8_t { kReplace, kSum, kMax };

void widen(Dtype element, const uint8_t* from, Dtype accumulator, uint8_t* to, size_t count);

void combine(Combine how, Dtype accumulator, uint8_t* into, const uint8_t* from, size_t count);

// Divides by `divisor` on the way: integers towards zero.
void narrow(Dtype accumulator, const uint8_t* from, Dtype element, uint8_t* to, size_t count,
            int divisor);

}  // namespace wiresum
