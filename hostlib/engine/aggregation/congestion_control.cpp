#include "congestion_control.hpp"

#include <algorithm>

namespace wiresum {
namespace {

// Measurement chose the values in this file, within the bounds that their comments give.

// A late epoch takes a fifth of the window, so a queue drains by half in three epochs. An early one
// adds a fortieth of the most window, or 8 KiB on short links. Shrinking by a share and growing by
// a constant brings jobs on one link to even windows, as in TCP.
constexpr int kShrinkDivisor = 5;
constexpr int kGrowthDivisor = 40;

// A collision costs its leader two more packets. Where one block in so many has one, that is slower
// than a window that waits for nothing.
constexpr int kCollisionDivisor = 2;

// After so many late epochs at the least window, the target is raised. Any other job that follows
// these rules has shrunk to (4/5)^8, a sixth, by then. So whoever still fills the queue never will.
constexpr int kStarvedEpochs = 8;

// The raised target lasts so many epochs. Trying the true one again can cost about 20: 12 to shrink
// from 40 blocks to 4, and those above. This keeps that to an eighth of all epochs.
constexpr int kRaisedEpochs = 150;

}  // namespace

CongestionControl::CongestionControl(const Job& job)
    : flow_(job.flow),
      rank_(job.rank),
      window_(flow_.first_window),
      least_round_trip_(flow_.target),
      idle_round_trip_(flow_.target),
      overtaken_(flow_.flush_timeout),
      incomplete_(flow_.flush_timeout / 2),
      target_(flow_.target) {
  round_trips_.fill(flow_.target);
}

void CongestionControl::follow(int window) {
  const int most = std::min<int>(flow_.buffered_window, int(flow_.horizon));
  window_ = std::clamp(window, flow_.least_window, std::max(flow_.most_window, most));
}

void CongestionControl::measured(Sample sample) {
  // Under heavy loss even the least of 16 has waited for a repair, which takes twice the last
  // estimate. So the estimate grows by small steps, and not beyond what full queues can explain:
  // a target is half a link's queue, so 8 are a full one on each link of a way across a leaf-spine.
  const Time credible = std::min(least_round_trip_ + flow_.target / 2, 8 * flow_.target);
  round_trips_[samples_++ % round_trips_.size()] = std::min(sample.round_trip, credible);
  least_round_trip_ = *std::min_element(round_trips_.begin(), round_trips_.end());
  idle_round_trip_ = std::min(idle_round_trip_, least_round_trip_);
  epoch_repaired_ |= (sample.flags & kRepaired) != 0;
  if (rank_ == window_owner_) note_collision(sample);

  // Only an epoch's last few samples count, as many for every job. The least of more samples is
  // lower, which would favour the job that has the larger window.
  if (++epoch_samples_ > window_ - flow_.least_window) {
    epoch_least_ = std::min(epoch_least_, sample.round_trip);
  }
  if (epoch_samples_ < window_) return;
  if (rank_ == window_owner_) adjust_window();
  // A result waits in its leader's queue for most of a round trip, and a part for a clock packet.
  overtaken_.fade(std::max(least_round_trip_ * 3 / 4, flow_.least_patience), timeout());
  incomplete_.fade(flow_.flush_timeout / 4, timeout());
  epoch_samples_ = 0;
  epoch_least_ = kNever;
  epoch_repaired_ = false;
}

// A block that waits holds a slot in every switch, so fewer blocks under way leave slots for
// others.
void CongestionControl::note_collision(Sample sample) {
  collided_ += (sample.flags & kCollided) != 0 ? 1 : 0;
  if (++counted_ < flow_.filling_window) return;
  if (collided_ > counted_ / kCollisionDivisor && window_ > flow_.filling_window) {
    const int used = std::min(window_, sample.in_flight);
    follow(std::max(flow_.filling_window, used - used / kShrinkDivisor));
  }
  collided_ = counted_ = 0;
}

void CongestionControl::adjust_window() {
  if (raised_for_ > 0 && --raised_for_ == 0) target_ = flow_.target;
  const bool late = epoch_least_ > target_;
  epochs_starved_ = late && window_ == flow_.least_window ? epochs_starved_ + 1 : 0;
  if (epochs_starved_ == kStarvedEpochs) {
    target_ = epoch_least_ + flow_.target;
    raised_for_ = kRaisedEpochs;
    follow(std::max(flow_.first_window, ceiling() - flow_.most_window));
  } else if (late || window_ > ceiling()) {
    follow(window_ - std::max(1, window_ / kShrinkDivisor));
  } else {
    follow(std::min(window_ + std::max(1, ceiling() / kGrowthDivisor), ceiling()));
  }
}

// A delay that no window could lower is a full queue or a long way, and only the first loses
// packets. On a long way the window may grow by the blocks that are on it.
int CongestionControl::ceiling() const {
  const auto on_the_way = epoch_repaired_ ? 0 : (target_ - flow_.target) / flow_.block_time;
  return flow_.most_window + int(std::min<int64_t>(on_the_way, int64_t(flow_.horizon)));
}

Time CongestionControl::crossing(bool drained) const {
  const Time greatest = *std::max_element(round_trips_.begin(), round_trips_.end());
  return std::max(round_trip(drained) * 3 / 2, drained ? Time::zero() : greatest);
}

// Chance loss is mended within four tries. Past those a peer is away, so the time doubles. It stops
// at four timeouts or a quarter of a second, so that the peer's return is soon noticed.
Time CongestionControl::backed_off(Time usual, int asked) const {
  const Time longest = std::max<Time>(4 * timeout(), std::chrono::milliseconds(250));
  return std::min(usual * (1 << std::clamp(asked - 3, 0, 16)), longest);
}

}  // namespace wiresum
