// Waits for a moment without sleeping, which often spares a thread the cost of being woken.
//
// Spinning yields, so that a peer or a switch on this core goes first. But a thread that computes
// then keeps the core for its whole time slice, whereas a sleeper that woke would have displaced
// it. So after a slow yield spinning rests, and four times as long if it happens again straight
// away.
#pragma once

#include <sched.h>

#include <algorithm>

#include "bytes.hpp"

namespace wiresum {

inline Time monotonic() { return std::chrono::steady_clock::now().time_since_epoch(); }

class Spinner {
 public:
  // Returns whether `ready` came to hold.
  template <typename Ready>
  bool spin(Ready ready) {
    using namespace std::chrono_literals;
    constexpr Time kSpin = 100us;
    constexpr Time kSlowYield = 500us;
    constexpr Time kLongestRest = 200ms;
    const Time began = monotonic();
    for (Time now = began; now >= spin_from_ && now < began + kSpin;) {
      sched_yield();
      const Time away = monotonic() - now;
      now += away;
      if (away > kSlowYield) {
        const bool again = now - away < spin_from_ + kSlowYield;
        rest_ = again ? std::min(4 * rest_, kLongestRest) : kSlowYield;
        spin_from_ = now + rest_;
      }
      if (ready()) return true;
    }
    return false;
  }

 private:
  Time spin_from_{};
  Time rest_{};
};

// Paces a thread that polls for what wakes nobody, such as a GPU's progress. It spins at first, and
// then naps for a share of the time that it has waited, so that it is never late by much.
class Backoff {
 public:
  // What it polls for has happened.
  void reset() { since_ = monotonic(); }

  // Returns how long to sleep before the next look, which may be not at all.
  Time next_nap() {
    using namespace std::chrono_literals;
    const Time waited = monotonic() - since_;
    if (waited < 1ms && spinner_.spin([] { return true; })) return Time::zero();
    return std::clamp<Time>(waited / 16, 10us, 200us);
  }

 private:
  Spinner spinner_;
  Time since_ = monotonic();
};

}  // namespace wiresum
