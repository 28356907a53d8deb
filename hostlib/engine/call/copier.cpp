#include "copier.hpp"

namespace wiresum {

void Copier::download(const Slice& source,
                      std::function<void(const Tensor&, const StagingMemory&)> use) {
  const StagingMemory staging = allocate(source.bytes());
  const Tensor copy = Tensor::flat(staging.get(), source.dtype(), source.count, Memory::kEngine);
  start({Direction::kToHost,
         source.tensor->device(),
         {{source.first, source.count}},
         staging,
         [use = std::move(use), copy, staging] { use(copy, staging); }});
}

void Copier::upload(const uint8_t* elements, const Slice& target, std::function<void()> then) {
  StagingMemory staging = allocate(target.bytes());
  std::memcpy(staging.get(), elements, target.bytes());
  start({Direction::kToDevice,
         target.tensor->device(),
         {{target.first, target.count}},
         std::move(staging),
         std::move(then)});
}

}  // namespace wiresum
