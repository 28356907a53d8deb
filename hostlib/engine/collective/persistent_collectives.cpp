#include "persistent_collectives.hpp"

#include <algorithm>
#include <utility>

namespace wiresum {

PersistentCollectives::PersistentCollectives(Detector& detector, std::optional<Job> job,
                                             Mailbox& mailbox, Outbox& outbox, Counters& counters,
                                             Outcomes& outcomes)
    : detector_(detector),
      job_(std::move(job)),
      mailbox_(mailbox),
      outbox_(outbox),
      counters_(counters),
      outcomes_(outcomes) {}

void PersistentCollectives::submit(uint64_t ticket, const CollectiveStart& start, Time now) {
  if (requests_.size() > forget_at_) forget_dropped();
  const PersistentCollective& request = *start.request;
  Progress& progress = requests_[request.key];
  if (progress.starts++ == 0) {
    progress.request = start.request;
    if (job_ && request.call.schedule->uses_network()) {
      progress.stream.emplace(job_->further(request.key), outbox_, counters_);
    }
  }
  progress.execution.emplace(request.call, progress.call(), detector_.rank(), detector_.size(),
                             mailbox_, progress.stream ? &*progress.stream : nullptr);
  progress.ticket = ticket;
  progress.began = progress.moved = now;
  running_.insert(request.key);
  awake_.insert(request.key);
}

void PersistentCollectives::wake(uint64_t key) {
  if (running_.count(key) > 0) awake_.insert(key);
}

bool PersistentCollectives::receive(const uint8_t* datagram, size_t size, Time now) {
  if (requests_.empty() || !job_ || size < sizeof(Header)) return false;
  const auto found = requests_.find(load<Header>(datagram).job - job_->id());
  if (found == requests_.end()) return false;
  std::optional<Stream>& stream = found->second.stream;
  if (!stream) return false;
  stream->receive(datagram, size, now);
  wake(found->first);
  return true;
}

void PersistentCollectives::advance(Time now) {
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

void PersistentCollectives::advance(uint64_t key, Time now) {
  awake_.erase(key);
  held_back_.erase(key);
  Progress& progress = requests_.at(key);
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

void PersistentCollectives::set_alarm(Progress& progress, Time deadline) {
  if (deadline == progress.alarm) return;
  alarms_.erase({std::exchange(progress.alarm, deadline), progress.request->key});
  if (deadline != kNever) alarms_.emplace(deadline, progress.request->key);
}

void PersistentCollectives::fail(const Outcome& outcome) {
  for (const uint64_t key : std::exchange(running_, {})) {
    outcomes_.emplace_back(requests_.at(key).ticket, outcome);
  }
  requests_.clear();
  awake_.clear();
  held_back_.clear();
  alarms_.clear();
}

std::optional<Running> PersistentCollectives::running(uint64_t key) const {
  const auto found = requests_.find(key);
  if (found == requests_.end()) return {};
  const Progress& progress = found->second;
  if (!progress.execution) return {};
  const auto needs = [execution = &*progress.execution](int peer) {
    return execution->needs(peer);
  };
  return Running{progress.call(), progress.began, progress.moved, false, needs};
}

std::optional<Peers> PersistentCollectives::any() const {
  if (running_.empty()) return {};
  return Peers{true, *running_.begin(), kAnyRank, true};
}

// No start ends anywhere before all have started it, so ranks are at most one apart.
std::optional<Time> PersistentCollectives::last_move_of(uint64_t call) const {
  const auto found = requests_.find(key_of(call));
  if (found == requests_.end()) return {};
  const auto& [key, progress] = *found;
  if (call == call_of_start(key, progress.starts + 1)) return {};
  return progress.moved;
}

// Those whose requests no longer exist. Looking only when their number has doubled keeps it cheap.
void PersistentCollectives::forget_dropped() {
  for (auto each = requests_.begin(); each != requests_.end();) {
    const bool goes = each->second.request.use_count() == 1 && !each->second.execution;
    if (goes) mailbox_.forget_key(each->first);
    each = goes ? requests_.erase(each) : std::next(each);
  }
  forget_at_ = 2 * requests_.size();
}

}  // namespace wiresum
