// How long to wait, once a block seems lost, before asking for it.
//
// Paths differ, so sound blocks overtake each other too. As in TCP's RACK, the wait follows the
// longest that such a block has taken to come after all.
#pragma once

#include <algorithm>

#include "bytes.hpp"

namespace wiresum {

class Patience {
 public:
  explicit Patience(Time first) : time_(first) {}

  Time time() const { return time_; }

  // A block has come by itself, so long after it began to seem lost.
  void note(Time lag, Time most) {
    time_ = std::max(time_, std::min(lag + lag / kMarginDivisor, most));
  }

  // Once for each window of results.
  void fade(Time least, Time most) {
    time_ = std::clamp(time_ - time_ / kFadeDivisor, least, most);
  }

 private:
  static constexpr int kMarginDivisor = 2;
  static constexpr int kFadeDivisor = 16;

  Time time_;
};

}  // namespace wiresum
