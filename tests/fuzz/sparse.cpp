// For libFuzzer: anything as a peer's part of the faint sums. It may be refused by an exception,
// but must change no element outside the range that it was asked for.
#include "sparse.hpp"

#include <algorithm>
#include <cassert>

namespace wiresum {
namespace {

constexpr size_t kFirst = 100;
constexpr size_t kCount = 300;

void run(Dtype dtype, Combine how, const uint8_t* message, size_t size) {
  const size_t width = size_of(dtype);
  const Bytes own((2 * kFirst + kCount) * width, 0x3c);
  Sparse sparse(dtype);
  sparse.insert(0, dtype, own.data(), {0, kFirst - 1, kFirst, 250, kFirst + kCount});
  try {
    sparse.absorb(kFirst, kCount, how, message, size);
  } catch (const std::runtime_error&) {
    return;
  }
  Bytes memory = own;
  const Tensor tensor(memory, dtype);
  sparse.scatter({&tensor, 0, tensor.count()}, 1);
  const auto margin = ptrdiff_t(kFirst * width);
  assert(std::equal(own.begin(), own.begin() + margin, memory.begin()));
  assert(std::equal(own.rbegin(), own.rbegin() + margin, memory.rbegin()));
}

}  // namespace
}  // namespace wiresum

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using wiresum::Combine;
  using wiresum::Dtype;
  for (const Dtype dtype : {Dtype::kFloat16, Dtype::kFloat64}) {
    for (const Combine how : {Combine::kSum, Combine::kReplace})
      wiresum::run(dtype, how, data, size);
  }
  return 0;
}
