// Calls whose buffers are not ready yet. They start once a trigger has reached their threshold.
#pragma once

#include <algorithm>

#include "call.hpp"
#include "trigger.hpp"

namespace wiresum {

// Calls with their tickets, each of which is new. They start together.
using Batch = std::vector<std::pair<uint64_t, Call>>;

class PendingCalls {
 public:
  void add(const Threshold& ready, Batch batch) {
    batches_[ready.trigger].emplace(ready.value, std::move(batch));
  }

  // Hands over the calls whose time has come, in the order of their tickets.
  Batch take_due() {
    Batch due;
    erase_where(batches_, [&](const auto& trigger, auto& by_value) {
      const auto end = by_value.upper_bound(trigger->value());
      for (auto one = by_value.begin(); one != end; one = by_value.erase(one)) {
        std::move(one->second.begin(), one->second.end(), std::back_inserter(due));
      }
      return by_value.empty();
    });
    std::sort(due.begin(), due.end(), [](auto& a, auto& b) { return a.first < b.first; });
    return due;
  }

 private:
  std::map<std::shared_ptr<Trigger>, std::multimap<uint64_t, Batch>> batches_;
};

}  // namespace wiresum
