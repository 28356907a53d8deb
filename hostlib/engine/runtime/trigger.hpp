// A counter that only rises: wiresum.Counter. Work waits until one reaches a threshold.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "bytes.hpp"

namespace wiresum {

// Any thread may call anything.
class Trigger {
 public:
  uint64_t value() const { return value_; }

  // Returns the new value, which stops at the largest.
  uint64_t add(uint64_t amount) {
    const std::lock_guard lock(mutex_);
    const uint64_t value = value_ += std::min(amount, ~value_);
    const auto due = alarms_.upper_bound(value);
    for (auto alarm = alarms_.begin(); alarm != due; ++alarm) alarm->second();
    alarms_.erase(alarms_.begin(), due);
    risen_.notify_all();
    return value;
  }

  // Returns whether it has reached `value` within `timeout`.
  bool wait(uint64_t value, Time timeout) {
    std::unique_lock lock(mutex_);
    return risen_.wait_for(lock, timeout, [&] { return value_ >= value; });
  }

  // Calls `alarm` once it has reached `value`, on the thread that brings it there.
  void call_at(uint64_t value, std::function<void()> alarm) {
    const std::lock_guard lock(mutex_);
    if (value_ >= value) return alarm();
    alarms_.emplace(value, std::move(alarm));
  }

 private:
  std::atomic<uint64_t> value_ = 0;
  std::mutex mutex_;
  std::condition_variable risen_;
  std::multimap<uint64_t, std::function<void()>> alarms_;
};

struct Threshold {
  std::shared_ptr<Trigger> trigger;
  uint64_t value;

  bool reached() const { return trigger->value() >= value; }
};

}  // namespace wiresum
