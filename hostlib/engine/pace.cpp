#include "pace.hpp"

#include <algorithm>

namespace wiresum {

Pace::Pace(const Job& job)
    : job_(job), window_(std::max(job.least_window, job.most_window / 2)), target_(job.target) {
  round_trips_.fill(job.target);
}

void Pace::follow(int window) { window_ = std::clamp(window, job_.least_window, job_.most_window); }

void Pace::measured(Time round_trip) {
  // Under heavy loss even the least of 16 has waited for a repair, which takes twice the last
  // estimate. So the estimate grows by small steps, and not beyond what full queues can explain.
  const Time credible = std::min(least_round_trip() + job_.target / 2, 8 * job_.target);
  round_trips_[samples_++ % round_trips_.size()] = std::min(round_trip, credible);
  round_least_ = std::min(round_least_, round_trip);
  if (++round_samples_ < window_) return;
  if (job_.rank == 0) steer();
  round_samples_ = 0;
  round_least_ = kNever;
}

// Steers by delay alone. Loss says little here, and halving on it would starve the link.
void Pace::steer() {
  if (round_least_ <= target_) {
    shrunk_at_ = kNever;
    target_ = std::max(job_.target, std::min(target_, round_least_ + job_.target));
    follow(window_ + std::max(1, job_.least_window / 4));
    return;
  }
  if (shrunk_at_ == kNever) {
    shrunk_at_ = round_least_;
    shrunk_from_ = window_;
  }
  const bool gave_way = window_ * 3 <= shrunk_from_ * 2 || window_ == job_.least_window;
  if (gave_way && round_least_ * 10 > shrunk_at_ * 9) {
    // The delay did not fall with the window: someone else fills the queue, and would take it all.
    target_ = round_least_ + job_.target / 2;
  } else {
    follow(window_ - std::max(1, window_ / 5));
  }
}

// Round trips include other hosts' stalls, so an average of them would run away.
Time Pace::least_round_trip() const {
  return *std::min_element(round_trips_.begin(), round_trips_.end());
}

Time Pace::patience(int asked) const {
  const Time first = 2 * least_round_trip() + job_.flush_timeout;
  // Chance loss is mended within a few tries. Past those, a peer is away: ask less often.
  return first * (1 << std::clamp(asked - 3, 0, 3));
}

}  // namespace wiresum
