// A counter that only rises: wiresum.Counter. Work waits until one reaches a threshold.
#pragma once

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

  // Returns the new value.
  uint64_t add(uint64_t amount);

  // Returns whether it has reached `value` within `timeout`.
  bool wait(uint64_t value, Time timeout);

  // Calls `alarm` once it has reached `value`, on the thread that brings it there.
  void call_at(uint64_t value, std::function<void()> alarm);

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
