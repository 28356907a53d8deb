// The commonest reduction, in one pass: a sum of two terms in float32.
#pragma once

#include "accumulate.hpp"

namespace wiresum {

// Each dtype is float32, or the same 16-bit float. `to` may be a term that has the result's dtype.
void add_floats(Term left, Term right, int divisor, Dtype result, uint8_t* to, size_t count);

}  // namespace wiresum
