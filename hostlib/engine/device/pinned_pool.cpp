#include "pinned_pool.hpp"

#include <algorithm>

namespace wiresum {

// Together they stay under 64 MiB.
PinnedPool& PinnedPool::for_staging() {
  static auto& pool = *new PinnedPool(36 << 20);
  return pool;
}

PinnedPool& PinnedPool::for_requests() {
  static auto& pool = *new PinnedPool(16 << 20);
  return pool;
}

PinnedPool& PinnedPool::for_queues() {
  static auto& pool = *new PinnedPool(8 << 20);
  return pool;
}

PinnedPool& PinnedPool::open(Device& device) {
  const std::lock_guard lock(opening_);
  if (!is_open_) give_back(device.allocate_pinned(bytes_), bytes_);
  is_open_ = true;
  return *this;
}

StagingMemory PinnedPool::take(size_t bytes) {
  constexpr size_t kAlignment = 256;
  bytes = ceil_div(std::max<size_t>(bytes, 1), kAlignment) * kAlignment;
  std::unique_lock lock(mutex_);
  const auto gap = std::find_if(free_.begin(), free_.end(),
                                [bytes](auto& each) { return each.second >= bytes; });
  if (gap == free_.end()) return nullptr;
  const auto [address, length] = *gap;
  free_.erase(gap);
  if (length > bytes) free_.emplace(address + bytes, length - bytes);
  lock.unlock();
  return {address, [this, bytes](uint8_t* taken) { give_back(taken, bytes); }};
}

void PinnedPool::give_back(uint8_t* address, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (auto next = free_.extract(address + bytes)) bytes += next.mapped();
  const auto after = free_.lower_bound(address);
  if (after != free_.begin()) {
    auto& [start, length] = *std::prev(after);
    if (start + length == address) return void(length += bytes);
  }
  free_.emplace(address, bytes);
}

}  // namespace wiresum
