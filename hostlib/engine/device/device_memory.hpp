// The memory of a tensor on a GPU, as one call uses it.
#pragma once

#include <atomic>

#include "device.hpp"

namespace wiresum {

class DeviceMemory {
 public:
  // The tensor is these parts, end to end. Their addresses are the device's. They may be used once
  // the caller's stream has passed `ready`.
  DeviceMemory(std::vector<Tensor> parts, std::shared_ptr<const Event> ready);

  size_t count() const { return ends_.empty() ? 0 : ends_.back(); }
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
  std::vector<Tensor> parts_;
  std::vector<size_t> ends_;  // the elements up to each part's end
  std::shared_ptr<const Event> ready_;
};

}  // namespace wiresum
