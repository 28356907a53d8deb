#include "persistent_collectives.hpp"

#include <algorithm>
#include <utility>

namespace wiresum {

void PersistentCollectives::submit(uint64_t ticket, const CollectiveStart& start, Time now) {
  if (requests_.size() > forget_at_) forget_dropped();
  const PersistentCollective& request = *start.request;
  Progress& progress = requests_[request.key];
  if (progress.starts++ == 0) {
    progress.request = start.request;
    const Schedule& schedule = *request.call.schedule;
    if (const auto& job = jobs_.at(schedule.at_reducers); job && schedule.uses_network) {
      progress.stream.emplace(job->further(request.key), context_.outbox, context_.counters);
    }
  }
  Stream* stream = progress.stream ? &*progress.stream : nullptr;
  progress.execution.emplace(request.call, ticket, progress.call(), context_, stream, now);
  progress.ticket = ticket;
  progress.moved = now;
  awake_.insert(request.key);
}

void PersistentCollectives::wake(uint64_t key) {
  const auto found = requests_.find(key);
  if (found != requests_.end() && found->second.execution) awake_.insert(key);
}

bool PersistentCollectives::receive(const uint8_t* datagram, size_t size, Time now) {
  if (requests_.empty() || size < sizeof(Header)) return false;
  const auto header = load<Header>(datagram);
  for (const std::optional<Job>& job : jobs_) {
    const auto found = job ? requests_.find(uint32_t(header.job - job->id)) : requests_.end();
    if (found == requests_.end()) continue;
    std::optional<Stream>& stream = found->second.stream;
    if (!stream || !stream->owns(header)) continue;
    stream->receive(datagram, size, now);
    wake(found->first);
    return true;
  }
  return false;
}

void PersistentCollectives::advance(Time now) {
  for (auto alarm = alarms_.begin(); alarm != alarms_.end() && alarm->first <= now; ++alarm) {
    awake_.insert(alarm->second);
  }
  while (!held_back_.empty() && context_.outbox.size() < kFullOutbox) {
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
  if (execution->advance(now)) progress.moved = now;
  if (const Outcome* outcome = execution->outcome()) {
    context_.finish(progress.ticket, *outcome);
    execution.reset();
    set_alarm(progress, kNever);
    context_.detector.forget(progress.call());
  } else if (const std::optional<Stream>& stream = progress.stream) {
    set_alarm(progress, stream->deadline());
    if (context_.outbox.size() >= kFullOutbox) held_back_.insert(key);
  }
}

void PersistentCollectives::set_alarm(Progress& progress, Time deadline) {
  if (deadline == progress.alarm) return;
  alarms_.erase({std::exchange(progress.alarm, deadline), progress.request->key});
  if (deadline != kNever) alarms_.emplace(deadline, progress.request->key);
}

void PersistentCollectives::abandon() {
  requests_.clear();
  awake_.clear();
  held_back_.clear();
  alarms_.clear();
}

uint8_t* PersistentCollectives::landing_for(int peer, const FrameHeader& header) {
  const auto found = requests_.find(key_of(header.call));
  if (found == requests_.end()) return nullptr;
  std::optional<Execution>& execution = found->second.execution;
  return execution ? execution->landing_for(peer, header) : nullptr;
}

const Execution* PersistentCollectives::execution_of(uint64_t key) const {
  const auto found = requests_.find(key);
  if (found == requests_.end()) return nullptr;
  const std::optional<Execution>& execution = found->second.execution;
  return execution ? &*execution : nullptr;
}

std::optional<Running> PersistentCollectives::running(uint64_t key) const {
  const Execution* execution = execution_of(key);
  return execution ? std::optional(execution->running()) : std::nullopt;
}

std::optional<Time> PersistentCollectives::last_move_of(uint64_t call) const {
  const auto found = requests_.find(key_of(call));
  if (found == requests_.end()) return {};
  const auto& [key, progress] = *found;
  if (call == call_of_start(key, progress.starts + 1)) return {};
  return progress.moved;
}

// Forgets those that Python has dropped. Looking only when their number has doubled keeps it cheap.
void PersistentCollectives::forget_dropped() {
  erase_where(requests_, [this](uint64_t key, const Progress& progress) {
    const bool goes = progress.request.use_count() == 1 && !progress.execution;
    if (goes) context_.mailbox.forget_key(key);
    return goes;
  });
  forget_at_ = 2 * requests_.size();
}

}  // namespace wiresum
