#include "trigger.hpp"

#include <algorithm>

namespace wiresum {

uint64_t Trigger::add(uint64_t amount) {
  const std::lock_guard lock(mutex_);
  const uint64_t value = value_ += std::min(amount, ~value_);  // it stops at the top
  const auto due = alarms_.upper_bound(value);
  for (auto alarm = alarms_.begin(); alarm != due; ++alarm) alarm->second();
  alarms_.erase(alarms_.begin(), due);
  risen_.notify_all();
  return value;
}

bool Trigger::wait(uint64_t value, Time timeout) {
  std::unique_lock lock(mutex_);
  return risen_.wait_for(lock, timeout, [&] { return value_ >= value; });
}

void Trigger::call_at(uint64_t value, std::function<void()> alarm) {
  const std::lock_guard lock(mutex_);
  if (value_ >= value) return alarm();
  alarms_.emplace(value, std::move(alarm));
}

}  // namespace wiresum
