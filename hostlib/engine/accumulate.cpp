#include "accumulate.hpp"

#include <algorithm>
#include <limits>

namespace wiresum {
namespace {

// Calls `visitor` with an element and an accumulator, if the one can be summed in the other.
template <typename Visitor>
void with_pair(Dtype element, Dtype accumulator, Visitor visitor) {
  with_element(element, [&](auto e) {
    with_accumulator(accumulator, [&](auto a) {
      using E = decltype(e);
      using A = decltype(a);
      constexpr bool kFits = kIsFloat<E>
                                 ? kIsFloat<A> && sizeof(A) >= sizeof(E)
                                 : !kIsFloat<A> && (sizeof(A) == sizeof(E) || sizeof(A) == 16);
      if constexpr (kFits) {
        visitor(e, a);
      } else {
        throw std::invalid_argument("this accumulator cannot sum this dtype");
      }
    });
  });
}

}  // namespace

WIRESUM_KERNEL
void widen(Dtype element, const uint8_t* from, Dtype accumulator, uint8_t* to, size_t count) {
  with_pair(element, accumulator, [=](auto e, auto a) {
    for (size_t i = 0; i < count; ++i) {
      store(to, i, static_cast<decltype(a)>(load<decltype(e)>(from, i)));
    }
  });
}

WIRESUM_KERNEL
void combine(Combine how, Dtype accumulator, uint8_t* into, const uint8_t* from, size_t count) {
  with_accumulator(accumulator, [=](auto a) {
    using A = decltype(a);
    if (how == Combine::kReplace) {
      std::copy_n(from, count * sizeof(A), into);
    } else if (how == Combine::kSum) {
      for (size_t i = 0; i < count; ++i) store<A>(into, i, load<A>(into, i) + load<A>(from, i));
    } else {
      for (size_t i = 0; i < count; ++i)
        store(into, i, std::max(load<A>(into, i), load<A>(from, i)));
    }
  });
}

WIRESUM_KERNEL
void narrow(Dtype accumulator, const uint8_t* from, Dtype element, uint8_t* to, size_t count,
            int divisor) {
  with_pair(element, accumulator, [=](auto e, auto a) {
    using E = decltype(e);
    using A = decltype(a);
    if (divisor == 1) {
      for (size_t i = 0; i < count; ++i) store(to, i, static_cast<E>(load<A>(from, i)));
    } else {
      for (size_t i = 0; i < count; ++i) {
        store(to, i, static_cast<E>(load<A>(from, i) / static_cast<A>(divisor)));
      }
    }
  });
}

}  // namespace wiresum
