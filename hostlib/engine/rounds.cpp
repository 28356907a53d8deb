#include "rounds.hpp"

#include <algorithm>
#include <utility>

namespace wiresum {
namespace {

// The `index` of a kPresent frame.
constexpr uint64_t kStarted = 0;
constexpr uint64_t kFinished = 1;

}  // namespace

Rounds::Rounds(const Roster& roster, std::optional<Job> job, Mail& mail, Outbox& outbox,
               Counters& counters, Outcomes& outcomes)
    : roster_(roster),
      job_(std::move(job)),
      mail_(mail),
      outbox_(outbox),
      counters_(counters),
      outcomes_(outcomes) {}

void Rounds::submit(uint64_t ticket, const Round& round) {
  const Series& series = *round.series;
  Progress& progress = series_[series.key];
  if (progress.rounds++ == 0) {
    forget_dropped();
    progress.series = round.series;
    if (job_ && series.call.schedule->uses_network()) {
      progress.stream.emplace(job_->further(series.key), outbox_, counters_);
    }
  }
  progress.execution.emplace(series.call, progress.call(), roster_.rank(), roster_.size(), mail_,
                             progress.stream ? &*progress.stream : nullptr);
  progress.ticket = ticket;
  progress.moved = kNever;
  progress.finished.clear();
  running_.push_back(&progress);
}

// No round ends anywhere before all have started it, so ranks are at most one apart.
void Rounds::receive(const Frame& frame) {
  const auto [size, kind, call, index, check] = frame.header;
  const auto found = series_.find(series_of(call));
  if (found == series_.end()) return;
  Progress& progress = found->second;
  if (kind == FrameKind::kPresent) {
    if (call != progress.call()) return;
    (index == kFinished ? progress.finished : progress.present).insert(frame.peer);
  } else if (call != call_in_series(found->first, progress.rounds + 1)) {
    mail_.send(frame.peer, FrameKind::kPresent, call, kStarted);
  }
}

Stream* Rounds::stream_for(const uint8_t* datagram, size_t size) {
  if (series_.empty() || !job_ || size < sizeof(Header)) return nullptr;
  const auto found = series_.find(load<Header>(datagram).job - job_->id());
  if (found == series_.end()) return nullptr;
  std::optional<Stream>& stream = found->second.stream;
  return stream ? &*stream : nullptr;
}

void Rounds::advance(Time now) {
  now_ = now;
  running_.remove_if([&](Progress* progress) {
    std::optional<Execution>& execution = progress->execution;
    if (!execution) return true;
    if (execution->advance(now) || progress->moved == kNever) {
      progress->moved = now;
      progress->roll_called = false;
    }
    const std::optional<Outcome>& outcome = execution->outcome();
    if (!outcome) return false;
    outcomes_.emplace_back(progress->ticket, *outcome);
    execution.reset();
    return true;
  });
}

Time Rounds::deadline() const {
  Time earliest = watch_at_;
  for (const Progress* progress : running_) {
    if (const auto& stream = progress->stream) earliest = std::min(earliest, stream->deadline());
  }
  return earliest;
}

std::optional<Outcome> Rounds::watch(Progress& progress, Time awaited, Time now) {
  if (awaited == kNever) return {};
  const Time quiet = std::max(awaited, progress.moved);
  const Time roll_call_at = quiet + roster_.roll_call_after();
  if (now >= roll_call_at && !std::exchange(progress.roll_called, true)) {
    progress.present.clear();
    tell_all(FrameKind::kRollCall, progress.call(), 0);
  }
  const Time limit = quiet + roster_.timeout();
  watch_at_ = std::min(watch_at_, progress.roll_called ? limit : roll_call_at);

  Outcome timeout{Status::kTimeout, {}, {}};
  for (int rank = 0; rank < roster_.size(); ++rank) {
    if (rank == roster_.rank() || progress.finished.count(rank) > 0) continue;
    const Time lost_at = roster_.lost_at(rank, progress.moved);
    if (roster_[rank].calls || now >= lost_at) return roster_.loss_of(rank);
    watch_at_ = std::min(watch_at_, lost_at);
    if (now >= limit && progress.present.count(rank) == 0) timeout.ranks.push_back(rank);
  }
  return now >= limit ? std::optional(timeout) : std::nullopt;
}

void Rounds::fail(const Outcome& outcome) {
  for (const Progress* progress : std::exchange(running_, {})) {
    outcomes_.emplace_back(progress->ticket, outcome);
  }
  series_.clear();
  watch_at_ = kNever;
}

void Rounds::take_leave() {
  for (const auto& [key, progress] : series_) {
    tell_all(FrameKind::kPresent, progress.call(), kFinished);
  }
}

bool Rounds::needs(int rank) const {
  const auto has_it = [&](const Progress* progress) { return progress->finished.count(rank) > 0; };
  return std::any_of(running_.begin(), running_.end(), has_it);
}

void Rounds::tell_all(FrameKind kind, uint64_t call, uint64_t index) {
  for (int peer = 0; peer < roster_.size(); ++peer) {
    if (peer != roster_.rank()) mail_.send(peer, kind, call, index);
  }
}

// A series whose request is gone serves its last results for as long as a peer could wait for them.
void Rounds::forget_dropped() {
  for (auto each = series_.begin(); each != series_.end();) {
    const Progress& progress = each->second;
    const bool goes = progress.series.use_count() == 1 && !progress.execution &&
                      progress.moved < now_ - roster_.timeout();
    if (goes) mail_.forget_series(each->first);
    each = goes ? series_.erase(each) : std::next(each);
  }
}

}  // namespace wiresum
