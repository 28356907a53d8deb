// Simulated time, on ns-3's event core.
#pragma once

#include <stdexcept>

#include "bytes.hpp"
#include "event_core.hpp"
#include "impairments.hpp"

namespace sim {

using cables::fraction;
using cables::Random;  // all chance comes from one of these, so that a seed fixes a run
using wiresum::Bytes;
using wiresum::kNever;
using wiresum::Time;

// What the machine does to a run, such as a full disk. The user is told in one line.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline EventCore* event_core = nullptr;  // of the simulation that is open

inline Time now() { return event_core->now; }
inline void at(Time when, EventCore::Action action) {
  event_core->schedule(when, std::move(action));
}

// Wakes its owner at the earliest time that was set. Later ones are forgotten, so the owner sets
// the timer again each time that it wakes.
template <typename Owner, void (Owner::*Wake)()>
class Timer {
 public:
  explicit Timer(Owner& owner) : owner_(owner) {}

  void set(Time when) {
    if (when >= earliest_) return;
    earliest_ = when;
    at(when, [this, when] {
      if (when != earliest_) return;
      earliest_ = kNever;
      (owner_.*Wake)();
    });
  }

 private:
  Owner& owner_;
  Time earliest_ = kNever;
};

}  // namespace sim
