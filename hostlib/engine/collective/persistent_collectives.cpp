#include "persistent_collectives.hpp"

#include <algorithm>
#include <utility>

namespace wiresum {

Rounds::Rounds(Detector& detector, std::optional<Job> job, Mail& mail, Outbox& outbox,
               Counters& counters, Outcomes& outcomes)
    : detector_(detector),
      job_(std::move(job)),
      mail_(mail),
      outbox_(outbox),
      counters_(counters),
      outcomes_(outcomes) {}

void Rounds::submit(uint64_t ticket, const Round& round, Time now) {
  if (series_.size() > forget_at_) forget_dropped();
  const Series& series = *round.series;
  Progress& progress = series_[series.key];
  if (progress.rounds++ == 0) {
    progress.series = round.series;
    if (job_ && series.call.schedule->uses_network()) {
      progress.stream.emplace(job_->further(series.key), outbox_, counters_);
    }
  }
  progress.execution.emplace(series.call, progress.call(), detector_.rank(), detector_.size(),
                             mail_, progress.stream ? &*progress.stream : nullptr);
  progress.ticket = ticket;
  progress.began = progress.moved = now;
  running_.insert(series.key);
  awake_.insert(series.key);
}

void Rounds::wake(uint64_t key) {
  if (running_.count(key) > 0) awake_.insert(key);
}

bool Rounds::receive(const uint8_t* datagram, size_t size, Time now) {
  if (series_.empty() || !job_ || size < sizeof(Header)) return false;
  const auto found = series_.find(load<Header>(datagram).job - job_->id());
  if (found == series_.end()) return false;
  std::optional<Stream>& stream = found->second.stream;
  if (!stream) return false;
  stream->receive(datagram, size, now);
  wake(found->first);
  return true;
}

void Rounds::advance(Time now) {
  for (auto alarm = alarms_.begin(); alarm != alarms_.end() && alarm->first <= now; ++alarm) {
    awake_.insert(alarm->second);
  }
  while (!held_back_.empty() && outbox_.size() < kFullOutbox) {
    const auto next = held_back_.upper_bound(last_served_);
    last_served_ = next == held_back_.end() ? *held_back_.begin() : *next;
    advance(last_served_, now);
  }
  while (!awake_.empty()) advance(*awake_.begin(), now);
}

void Rounds::advance(uint64_t key, Time now) {
  awake_.erase(key);
  held_back_.erase(key);
  Progress& progress = series_.at(key);
  std::optional<Execution>& execution = progress.execution;
  if (!execution) return;
  if (execution->advance(now)) detector_.moved(progress.moved = now);
  if (const std::optional<Outcome>& outcome = execution->outcome()) {
    outcomes_.emplace_back(progress.ticket, *outcome);
    execution.reset();
    running_.erase(key);
    set_alarm(progress, kNever);
    detector_.forget(progress.call());
  } else if (const std::optional<Stream>& stream = progress.stream) {
    set_alarm(progress, stream->deadline());
    if (outbox_.size() >= kFullOutbox) held_back_.insert(key);
  }
}

void Rounds::set_alarm(Progress& progress, Time deadline) {
  if (deadline == progress.alarm) return;
  alarms_.erase({std::exchange(progress.alarm, deadline), progress.series->key});
  if (deadline != kNever) alarms_.emplace(deadline, progress.series->key);
}

void Rounds::fail(const Outcome& outcome) {
  for (const uint64_t key : std::exchange(running_, {})) {
    outcomes_.emplace_back(series_.at(key).ticket, outcome);
  }
  series_.clear();
  awake_.clear();
  held_back_.clear();
  alarms_.clear();
}

std::optional<Running> Rounds::running(uint64_t key) const {
  const auto found = series_.find(key);
  if (found == series_.end()) return {};
  const Progress& progress = found->second;
  if (!progress.execution) return {};
  const auto needs = [execution = &*progress.execution](int peer) {
    return execution->needs(peer);
  };
  return Running{progress.call(), progress.began, progress.moved, false, needs};
}

std::optional<Party> Rounds::any() const {
  if (running_.empty()) return {};
  return Party{true, *running_.begin(), kAnyRank, true};
}

// No round ends anywhere before all have started it, so ranks are at most one apart.
std::optional<Time> Rounds::last_move_of(uint64_t call) const {
  const auto found = series_.find(series_of(call));
  if (found == series_.end()) return {};
  const auto& [key, progress] = *found;
  if (call == call_in_series(key, progress.rounds + 1)) return {};
  return progress.moved;
}

// Those whose requests no longer exist. Looking only when their number has doubled keeps it cheap.
void Rounds::forget_dropped() {
  for (auto each = series_.begin(); each != series_.end();) {
    const bool goes = each->second.series.use_count() == 1 && !each->second.execution;
    if (goes) mail_.forget_series(each->first);
    each = goes ? series_.erase(each) : std::next(each);
  }
  forget_at_ = 2 * series_.size();
}

}  // namespace wiresum
