#include "float_sums.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace wiresum {
namespace {

struct Operands {
  const uint8_t* left;
  const uint8_t* right;
  uint8_t* to;
  size_t count;
  float divisor;
};

#ifdef __x86_64__

// Compilers vectorise the conversions of 16-bit floats poorly, so these are written out. They give
// the bits that Half's give.
// NOLINTBEGIN(portability-simd-intrinsics)
#define WIRESUM_AVX2 __attribute__((target("avx2,f16c")))

using Words = int32_t __attribute__((vector_size(32)));
constexpr size_t kAtOnce = sizeof(__m256) / sizeof(float);

template <typename T>
WIRESUM_AVX2 __m256 load_floats(const uint8_t* from) {
  if constexpr (std::is_same_v<T, float>) return _mm256_loadu_ps(reinterpret_cast<const T*>(from));
  const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  if constexpr (std::is_same_v<T, Float16>) return _mm256_cvtph_ps(halves);
  return __m256(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

template <typename T>
WIRESUM_AVX2 void store_floats(uint8_t* to, __m256 values) {
  if constexpr (std::is_same_v<T, float>) return _mm256_storeu_ps(reinterpret_cast<T*>(to), values);
  // Arithmetic has left each NaN quiet. This clears the rest of its payload.
  const auto is_nan = Words(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  const Words bits = Words(values) & ~(is_nan & 0x3fffff);
  __m128i halves{};
  if constexpr (std::is_same_v<T, Float16>) {
    halves = _mm256_cvtps_ph(__m256(bits), _MM_FROUND_TO_NEAREST_INT);
  } else {
    const auto rounded = __m256i((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    halves = _mm_packs_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1));
  }
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), halves);
}

// Returns how many elements it has added.
template <typename Left, typename Right, typename Sum>
WIRESUM_AVX2 size_t add_vectors(Operands operands) {
  const auto [left, right, to, count, divisor] = operands;
  const bool divides = divisor != 1;
  constexpr size_t kRun = kCacheLine / sizeof(Left);
  size_t done = 0;
  for (; done + kRun <= count; done += kRun) {
    prefetch_ahead(left + done * sizeof(Left));
    for (size_t i = done; i < done + kRun; i += kAtOnce) {
      const __m256 sum = load_floats<Left>(left + i * sizeof(Left)) +
                         load_floats<Right>(right + i * sizeof(Right));
      store_floats<Sum>(to + i * sizeof(Sum), divides ? sum / divisor : sum);
    }
  }
  return done;
}
// NOLINTEND(portability-simd-intrinsics)

#endif

template <typename Left, typename Right, typename Sum>
void add_as(Operands operands) {
  const auto [left, right, to, count, divisor] = operands;
  size_t done = 0;
#ifdef __x86_64__
  // Every processor that has AVX2 has F16C too.
  if (__builtin_cpu_supports("avx2")) done = add_vectors<Left, Right, Sum>(operands);
#endif
  for (; done < count; ++done) {
    const float sum = float(load<Left>(left, done)) + float(load<Right>(right, done));
    store(to, done, Sum(divisor != 1 ? sum / divisor : sum));
  }
}

// Calls `visitor` with a float, or else with a `Short`.
template <typename Short, typename Visitor>
void with_float(Dtype dtype, Visitor visitor) {
  dtype == Dtype::kFloat32 ? visitor(float{}) : visitor(Short{});
}

template <typename Short>
void add_with(Dtype left, Dtype right, Dtype result, Operands operands) {
  with_float<Short>(left, [&](auto l) {
    with_float<Short>(right, [&](auto r) {
      with_float<Short>(
          result, [&](auto sum) { add_as<decltype(l), decltype(r), decltype(sum)>(operands); });
    });
  });
}

}  // namespace

void add_floats(Term left, Term right, int divisor, Dtype result, uint8_t* to, size_t count) {
  const bool any_float16 =
      left.dtype == Dtype::kFloat16 || right.dtype == Dtype::kFloat16 || result == Dtype::kFloat16;
  const auto add = any_float16 ? add_with<Float16> : add_with<Bfloat16>;
  add(left.dtype, right.dtype, result, {left.values, right.values, to, count, float(divisor)});
}

}  // namespace wiresum
