#include "congestion_control.hpp"

#include <algorithm>

namespace wiresum {
namespace {

// Measurement chose the values in this file, within the bounds that their comments give.

// A late epoch takes a fifth of the window, so a queue drains by half in three epochs. An early one
// adds a quarter of the least window, which is 8 KiB. Shrinking by a share and growing by a
// constant brings jobs on one link to even windows, as in TCP.
constexpr int kShrinkDivisor = 5;
constexpr int kGrowthDivisor = 4;

// After so many late epochs at the least window, the target is raised. Any other job that follows
// these rules has shrunk to (4/5)^8, a sixth, by then. So whoever still fills the queue never will.
constexpr int kStarvedEpochs = 8;

// The raised target lasts so many epochs. Trying the true one again can cost about 20: 12 to shrink
// from 40 blocks to 4, and those above. This keeps that to an eighth of all epochs.
constexpr int kRaisedEpochs = 150;

}  // namespace

CongestionControl::CongestionControl(const Job& job)
    : job_(job), window_(job.first_window), target_(job.target) {
  round_trips_.fill(job.target);
}

void CongestionControl::follow(int window) {
  window_ = std::clamp(window, job_.least_window, job_.most_window);
}

void CongestionControl::measured(Time round_trip) {
  // Under heavy loss even the least of 16 has waited for a repair, which takes twice the last
  // estimate. So the estimate grows by small steps, and not beyond what full queues can explain:
  // a target is half a link's queue, so 8 are a full one on each link of a way across a leaf-spine.
  const Time credible = std::min(least_round_trip() + job_.target / 2, 8 * job_.target);
  round_trips_[samples_++ % round_trips_.size()] = std::min(round_trip, credible);
  // Only an epoch's last few samples count, as many for every job. The least of more samples is
  // lower, which would favour the job that has the larger window.
  if (++epoch_samples_ > window_ - job_.least_window) {
    epoch_least_ = std::min(epoch_least_, round_trip);
  }
  if (epoch_samples_ < window_) return;
  if (job_.rank == window_owner_) adjust_window();
  epoch_samples_ = 0;
  epoch_least_ = kNever;
}

void CongestionControl::adjust_window() {
  if (raised_for_ > 0 && --raised_for_ == 0) target_ = job_.target;
  const bool late = epoch_least_ > target_;
  epochs_starved_ = late && window_ == job_.least_window ? epochs_starved_ + 1 : 0;
  if (epochs_starved_ == kStarvedEpochs) {
    target_ = epoch_least_ + job_.target;
    raised_for_ = kRaisedEpochs;
    follow(job_.first_window);
  } else {
    follow(late ? window_ - std::max(1, window_ / kShrinkDivisor)
                : window_ + std::max(1, job_.least_window / kGrowthDivisor));
  }
}

// Round trips include other hosts' stalls, so an average of them would run away.
Time CongestionControl::least_round_trip() const {
  return *std::min_element(round_trips_.begin(), round_trips_.end());
}

// A sound block may queue for twice the best round trip, and wait in a slot for the leaf's timeout.
// Chance loss is mended within four tries. Past those a peer is away, so the time doubles, but only
// up to eightfold, so that its return is soon noticed.
Time CongestionControl::timeout(int asked) const {
  return (2 * least_round_trip() + job_.flush_timeout) * (1 << std::clamp(asked - 3, 0, 3));
}

}  // namespace wiresum
