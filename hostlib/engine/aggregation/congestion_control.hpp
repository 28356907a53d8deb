// How many blocks may be unanswered, and how long to wait before asking for one.
//
// The window follows delay. Once an *epoch*, which is one window of results, it shrinks if the
// round trip is over the job's target, and else grows. Loss is ignored: repair mends it, and
// halving on it would starve the link. It also shrinks where many blocks find no slot. Hosts with
// different windows would drift apart and miss each other in the switches, so only one leader, the
// window's *owner*, adjusts it. The others follow its results.
#pragma once

#include <array>

#include "job.hpp"
#include "patience.hpp"

namespace wiresum {

class CongestionControl {
 public:
  struct Sample {
    Time round_trip;
    uint8_t flags;  // of the result
    int in_flight;  // blocks, as it came
  };

  explicit CongestionControl(const Job& job);

  int window() const { return window_; }

  int window_owner() const { return window_owner_; }
  void set_window_owner(int rank) { window_owner_ = rank; }
  void follow(int window);
  void measured(Sample sample);

  // For a block that a later one has overtaken, and for one of which a leader has only a part.
  Patience& overtaken() { return overtaken_; }
  Patience& incomplete() { return incomplete_; }

  // How long a block may stay unanswered, where nothing shows that it is lost.
  Time timeout() const { return 2 * least_round_trip_ + flow_.flush_timeout; }

  // And how long after a question. That waits in no slot, but may take the slowest way.
  Time retry_after(bool drained) const {
    return std::max(2 * round_trip(drained) + flow_.flush_timeout / 4, overtaken_.time());
  }
  Time backed_off(Time usual, int asked) const;

  // An answer sent less than this long ago may have crossed the question for it, and is not sent
  // again.
  Time crossing(bool drained) const;

 private:
  // A stream is `drained` if it has no more to send, so that its queues are emptying.
  Time round_trip(bool drained) const { return drained ? idle_round_trip_ : least_round_trip_; }

  void note_collision(Sample sample);
  void adjust_window();
  int ceiling() const;

  const Flow& flow_;
  int rank_;
  int window_;
  int window_owner_ = 0;
  std::array<Time, 16> round_trips_{};  // enough that one has seldom waited for a repair
  Time least_round_trip_;  // of those; they include other hosts' stalls, so a mean would run away
  Time idle_round_trip_;   // the least of all
  size_t samples_ = 0;
  Patience overtaken_;
  Patience incomplete_;
  bool epoch_repaired_ = false;
  int collided_ = 0;  // of the last few results
  int counted_ = 0;

  int epoch_samples_ = 0;
  Time epoch_least_ = kNever;
  Time target_;  // the job's, unless it is raised
  int epochs_starved_ = 0;
  int raised_for_ = 0;  // epochs
};

}  // namespace wiresum
