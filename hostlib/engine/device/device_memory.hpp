// The memory of a tensor on a GPU, as one call uses it.
#pragma once

#include <atomic>

#include "device.hpp"

namespace wiresum {

class DeviceMemory {
 public:
  // The tensor's addresses are the device's. They may be used once the caller's stream has passed
  // `ready`.
  DeviceMemory(Tensor tensor, std::shared_ptr<const Event> ready)
      : tensor_(std::move(tensor)), ready_(std::move(ready)) {}

  size_t count() const { return tensor_.count(); }
  Device& device() const { return ready_->device(); }
  bool is_ready() const { return ready_->has_passed(); }

  // Has the stream copy a run of its elements to or from their place in `staging`.
  void copy(StreamHandle stream, Direction direction, Run run, uint8_t* staging) const;

  // How long a copy may wait for the caller's stream. It is set before the first.
  Time timeout = kNever;

  // Once this is set, copies that have not begun are dropped.
  std::atomic<bool> cancelled = false;

  // Only whoever drives the core touches these.
  size_t copies = 0;        // that have been started, and not yet collected
  bool incomplete = false;  // one was dropped, or failed

 private:
  Tensor tensor_;
  std::shared_ptr<const Event> ready_;
};

}  // namespace wiresum
