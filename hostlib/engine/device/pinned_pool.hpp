// Pinned memory, which a GPU can copy to while the host does something else. The kernel cannot page
// it out, so a process has a fixed amount, whatever its communicators and tensors are.
#pragma once

#include <map>

#include "device.hpp"

namespace wiresum {

// Any thread may call anything.
class PinnedPool {
 public:
  // For the copies of calls under way.
  static PinnedPool& for_staging();

  // For persistent requests, and for the queues that start them.
  static PinnedPool& for_requests();
  static PinnedPool& for_queues();

  explicit PinnedPool(size_t bytes) : bytes_(bytes) {}

  // Allocates the pool, unless that has been done.
  PinnedPool& open(Device& device);

  // Null if it has no room. The memory returns to the pool once nothing holds it.
  StagingMemory take(size_t bytes);

 private:
  void give_back(uint8_t* address, size_t bytes);

  size_t bytes_;
  std::mutex opening_;
  bool is_open_ = false;
  std::mutex mutex_;
  std::map<uint8_t*, size_t> free_;  // gaps, of which no two touch, with their lengths
};

}  // namespace wiresum
