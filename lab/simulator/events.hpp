// Simulated time, on ns-3's event core.
#pragma once

#include <ns3/simulator.h>

#include <random>

#include "bytes.hpp"

namespace sim {

using wiresum::Bytes;
using wiresum::kNever;
using wiresum::Time;

// All chance comes from one of these, so that a seed fixes a run.
using Random = std::mt19937_64;

inline double fraction(Random& random) { return double(random() >> 11) * 0x1p-53; }

inline Time now() { return Time(ns3::Simulator::Now().GetTimeStep()); }

// Events at the same time run in the order in which they were scheduled.
template <typename Action>
void at(Time when, Action action) {
  class Event : public ns3::EventImpl {
   public:
    explicit Event(Action given) : action_(std::move(given)) {}

   private:
    void Notify() override { action_(); }
    Action action_;
  };
  const Time delay = std::max(when - now(), Time::zero());
  ns3::Simulator::Schedule(ns3::TimeStep(delay.count()),
                           ns3::Ptr<ns3::EventImpl>(new Event(std::move(action)), false));
}

// Wakes its owner at the earliest time asked for. Each waking must ask anew.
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
