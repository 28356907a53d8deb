#include "core.hpp"

#include <utility>

namespace wiresum {

Core::Core(int rank, int size, Time timeout, std::optional<Job> job)
    : timeout_(timeout),
      detector_(rank, size, mailbox_),
      transfers_(detector_, mailbox_, outcomes_),
      persistent_transfers_(rank, mailbox_, outcomes_),
      persistent_collectives_(detector_, job, mailbox_, outbox_, counters_, outcomes_) {
  if (job) stream_.emplace(std::move(*job), outbox_, counters_);
}

void Core::submit(uint64_t ticket, Call call, Time now) {
  if (const Peers peers = peers_of(call); peers.sending && peers.peer != kAnyRank)
    detector_.moved(now);
  if (std::holds_alternative<Flush>(call)) {
    persistent_transfers_.confirm_ahead();
    outcomes_.emplace_back(ticket, Outcome{});  // the rest is in the driver's hands
  } else if (failure_) {
    outcomes_.emplace_back(ticket, *failure_);
  } else if (auto* collective = std::get_if<Collective>(&call)) {
    queued_.emplace_back(ticket, std::move(*collective));
  } else if (auto* transfer = std::get_if<Transfer>(&call)) {
    transfers_.submit(ticket, std::move(*transfer));
  } else if (const auto* start = std::get_if<TransferStart>(&call)) {
    persistent_transfers_.submit(ticket, *start);
  } else if (const auto* each = std::get_if<CollectiveStart>(&call)) {
    persistent_collectives_.submit(ticket, *each, now);
  } else {
    persistent_transfers_.submit(ticket, std::get<Confirmation>(call));
  }
}

void Core::watch(const Peers& peers, Wait wait, Time now) {
  if (failure_) return;
  if (!peers.collective) return heed(detector_.judge(peers.peer, peers.sending, wait, now));
  if (const auto each = persistent_collectives_.running(peers.key))
    heed(detector_.judge(*each, wait, now));
}

void Core::receive(Frame frame, Time now) {
  if (failure_) return;
  const uint64_t call = frame.header.call;
  switch (frame.header.kind) {
    case FrameKind::kData:
    case FrameKind::kCredit:
      persistent_collectives_.wake(key_of(call));
      return mailbox_.deliver(std::move(frame));
    case FrameKind::kOffer:
    case FrameKind::kPiece:
    case FrameKind::kGrant:
    case FrameKind::kRefusal:
    case FrameKind::kEagerFreed:
      detector_.moved_with(frame.peer, now);
      return transfers_.receive(std::move(frame));
    case FrameKind::kPersistentPiece:
    case FrameKind::kReadyPiece:
    case FrameKind::kClearToSend:
    case FrameKind::kUnready:
    case FrameKind::kConfirm:
    case FrameKind::kConfirmed:
      detector_.moved_with(frame.peer, now);
      return persistent_transfers_.receive(std::move(frame));
    case FrameKind::kProbe: return detector_.answer(frame, last_move_of(call), now);
    case FrameKind::kPresent:
    case FrameKind::kAbsent: return detector_.take_answer(frame, now);
    case FrameKind::kLeaving: detector_.leaving(frame.peer, now); return transfers_.end_lost();
    case FrameKind::kFailed: return hear_of_failure(frame);
  }
  throw std::runtime_error("rank " + std::to_string(frame.peer) + " sent an unknown message");
}

void Core::receive(const uint8_t* datagram, size_t size, Time now) {
  if (!persistent_collectives_.receive(datagram, size, now) && stream_)
    stream_->receive(datagram, size, now);
}

void Core::disconnected(int peer, Time now) {
  detector_.disconnected(peer, now);
  // A peer that has failed hangs up too, but is not the one to blame.
  if (!next_failure_) transfers_.end_lost();
}

// A peer that has finished the collective has sent all that it had to, so that can end here too.
void Core::hear_of_failure(const Frame& frame) {
  const Outcome failure = BodyReader(frame.body).failure();
  if (!running_ || frame.header.call <= finished_) return fail(failure);
  if (!next_failure_) next_failure_ = failure;
}

void Core::heed(const std::optional<Outcome>& trouble) {
  if (trouble) fail(*trouble);
}

void Core::fail(const Outcome& outcome) {
  if (failure_) return;
  const Outcome& failure = failure_.emplace(next_failure_.value_or(outcome));
  // Passing it on makes every rank blame the same one, not whoever hung up first.
  Bytes body;
  append_outcome(body, failure);
  tell_all(FrameKind::kFailed, body);
  if (stream_) stream_->abandon();
  running_.reset();
  for (const auto& [ticket, call] : std::exchange(queued_, {})) {
    outcomes_.emplace_back(ticket, failure);
  }
  transfers_.fail(failure);
  persistent_transfers_.fail(failure);
  persistent_collectives_.fail(failure);
}

void Core::advance(Time now) {
  look_at_ = kNever;
  loop_back(now);
  run_collectives(now);
  persistent_collectives_.advance(now);
  crowded_ = outbox_.size() >= kFullOutbox;
  if (running_) {
    const Running running{finished_, began_, moved_, running_->agreed(),
                          [&](int peer) { return running_->needs(peer); }};
    heed(detector_.judge(running, {began_, running_->timeout().value_or(timeout_)}, now));
    look_at_ = detector_.next_look();
  } else if (closing_ && !failure_) {
    wind_down(*closing_, now);
  }
}

Time Core::deadline() const {
  if (failure_) return kNever;
  return std::min(
      {look_at_, persistent_collectives_.deadline(), stream_ ? stream_->deadline() : kNever});
}

// A rank may send to itself.
void Core::loop_back(Time now) {
  std::deque<Frame>& outgoing = frames();
  const auto to_others = [this](const Frame& frame) { return frame.peer != detector_.rank(); };
  while (!std::all_of(outgoing.begin(), outgoing.end(), to_others)) {
    const auto first = std::stable_partition(outgoing.begin(), outgoing.end(), to_others);
    std::vector<Frame> own(std::make_move_iterator(first), std::make_move_iterator(outgoing.end()));
    outgoing.erase(first, outgoing.end());
    for (Frame& frame : own) receive(std::move(frame), now);
  }
}

void Core::run_collectives(Time now) {
  while (!queued_.empty()) {
    auto& [ticket, call] = queued_.front();
    if (!running_) {
      running_.emplace(std::move(call), finished_, detector_.rank(), detector_.size(), mailbox_,
                       stream_ ? &*stream_ : nullptr);
      began_ = now;
    }
    if (running_->advance(now)) detector_.moved(moved_ = now);
    const std::optional<Outcome>& outcome = running_->outcome();
    if (!outcome) return;
    outcomes_.emplace_back(ticket, *outcome);
    running_.reset();
    queued_.pop_front();
    detector_.forget(finished_);
    mailbox_.forget_before(++finished_);
    heed(next_failure_);
  }
}

// Nothing for a call that this rank has not made. One that waits its turn moves with those before.
std::optional<Time> Core::last_move_of(uint64_t call) const {
  if (key_of(call) != 0) return persistent_collectives_.last_move_of(call);
  return call < finished_ + queued_.size() ? std::optional(moved_) : std::nullopt;
}

// Closing waits for every call but a persistent receive, which may be left started. Any one of them
// that is stuck holds it up, so it watches one at a time.
void Core::wind_down(Wait wait, Time now) {
  std::optional<Peers> sender = persistent_collectives_.any();
  if (!sender) sender = transfers_.any_send();
  if (!sender) sender = persistent_transfers_.any_send();
  if (!sender && !std::exchange(left_, true)) {
    persistent_transfers_.confirm_ahead();
    tell_all(FrameKind::kLeaving);
  }
  if (const std::optional<Peers> awaited = sender ? sender : transfers_.any_receive()) {
    watch(*awaited, wait, now);
    look_at_ = detector_.next_look();
  }
}

void Core::tell_all(FrameKind kind, const Bytes& body) {
  for (int peer = 0; peer < detector_.size(); ++peer) {
    if (peer != detector_.rank()) mailbox_.send(peer, kind, finished_, 0, body);
  }
}

}  // namespace wiresum
