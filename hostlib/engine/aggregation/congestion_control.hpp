// How many blocks may be unanswered, and how long to wait before asking for one.
//
// The window follows delay. Once an *epoch*, which is one window of results, it shrinks if the
// round trip is over the job's target, and else grows. Loss is ignored: repair mends it, and
// halving on it would starve the link. Hosts with different windows would drift apart and miss each
// other in the switches, so only one leader, the window's *owner*, adjusts it. The others follow
// its results.
#pragma once

#include <array>

#include "job.hpp"

namespace wiresum {

class CongestionControl {
 public:
  explicit CongestionControl(const Job& job);

  int window() const { return window_; }

  int window_owner() const { return window_owner_; }
  void set_window_owner(int rank) { window_owner_ = rank; }
  void follow(int window);
  void measured(Time round_trip);

  // How long a block may stay unanswered, after `asked` earlier questions about it.
  Time timeout(int asked) const;

  // An answer sent less than this long ago may have crossed the question for it, and is not sent
  // again. It is half the first timeout, so a question that is repeated is always answered.
  Time crossing() const { return least_round_trip() + job_.flush_timeout / 2; }

 private:
  Time least_round_trip() const;
  void adjust_window();

  const Job& job_;
  int window_;
  int window_owner_ = 0;
  std::array<Time, 16> round_trips_{};  // enough that one has seldom waited for a repair
  size_t samples_ = 0;

  int epoch_samples_ = 0;
  Time epoch_least_ = kNever;
  Time target_;  // the job's, unless it is raised
  int epochs_starved_ = 0;
  int raised_for_ = 0;  // epochs
};

}  // namespace wiresum
