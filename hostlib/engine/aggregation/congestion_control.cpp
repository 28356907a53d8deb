#include "congestion_control.hpp"

#include <algorithm>

namespace wiresum {
namespace {

// Late rounds at the least window before the target is raised, and rounds until that is tested
// anew.
constexpr int kStarvedEpochs = 8;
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
  // estimate. So the estimate grows by small steps, and not beyond what full queues can explain.
  const Time credible = std::min(least_round_trip() + job_.target / 2, 8 * job_.target);
  round_trips_[samples_++ % round_trips_.size()] = std::min(round_trip, credible);
  // The least of more samples is lower, which would favour the job that has the larger window.
  if (++epoch_samples_ > window_ - job_.least_window) {
    epoch_least_ = std::min(epoch_least_, round_trip);
  }
  if (epoch_samples_ < window_) return;
  if (job_.rank == window_owner_) adjust_window();
  epoch_samples_ = 0;
  epoch_least_ = kNever;
}

// Steers by delay alone. Loss says little here, and halving on it would starve the link.
void CongestionControl::adjust_window() {
  if (raised_for_ > 0 && --raised_for_ == 0) target_ = job_.target;
  const bool late = epoch_least_ > target_;
  epochs_starved_ = late && window_ == job_.least_window ? epochs_starved_ + 1 : 0;
  if (epochs_starved_ == kStarvedEpochs) {
    // Jobs like this one have all given way by now. Whoever still fills the queue will not.
    target_ = epoch_least_ + job_.target;
    raised_for_ = kRaisedEpochs;
    follow(job_.first_window);
  } else {
    follow(late ? window_ - std::max(1, window_ / 5)
                : window_ + std::max(1, job_.least_window / 4));
  }
}

// CollectiveStart starts include other hosts' stalls, so an average of them would run away.
Time CongestionControl::least_round_trip() const {
  return *std::min_element(round_trips_.begin(), round_trips_.end());
}

Time CongestionControl::timeout(int asked) const {
  const Time first = 2 * least_round_trip() + job_.flush_timeout;
  // Chance loss is mended within a few tries. Past those, a peer is away: ask less often.
  return first * (1 << std::clamp(asked - 3, 0, 3));
}

}  // namespace wiresum
