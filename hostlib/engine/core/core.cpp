#include "core.hpp"

#include <utility>

namespace wiresum {

Core::Core(int rank, int size, Time timeout, const Jobs& jobs, uint8_t* arena)
    : timeout_(timeout), context_(rank, size), persistent_collectives_(context_, jobs) {
  for (size_t index = jobs.size(); index-- > 0;) {
    if (const std::optional<Job>& job = jobs[index]) {
      latest_stream_ = &streams_[index].emplace(*job, context_.outbox, context_.counters);
    }
  }
  if (arena != nullptr) context_.arena.emplace(arena, rank, size, context_.mailbox);
}

const CallSummary* Core::submit(uint64_t ticket, Call call, Time now) {
  const CallSummary* summary = failure_ ? nullptr : detector().made(call);
  const Peers peers = peers_of(call);
  context_.unfinished.emplace(ticket, peers);
  if (peers.sending && peers.rank != kAnyRank) detector().moved(now);
  if (std::holds_alternative<Flush>(call)) {
    persistent_transfers_.confirm_ahead();
    context_.finish(ticket);  // the rest is in the driver's hands
  } else if (failure_) {
    context_.finish(ticket, *failure_);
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
  return summary;
}

CallProgress Core::progress_of(uint64_t ticket) const {
  const auto found = context_.unfinished.find(ticket);
  if (found == context_.unfinished.end()) return {ticket, Phase::kDelivering};
  const Peers& peers = found->second;
  if (!peers.collective) {
    return {ticket, Phase::kMoving, 0, 0, std::vector<int>(peers.rank != kAnyRank, peers.rank)};
  }
  const Execution* plain = running_ ? &*running_ : nullptr;
  const Execution* execution =
      peers.key != 0 ? persistent_collectives_.execution_of(peers.key) : plain;
  return execution != nullptr ? execution->progress() : CallProgress{ticket, Phase::kQueued};
}

void Core::watch(const Peers& peers, Wait wait, Time now) {
  if (failure_) return;
  if (!peers.collective) return fail_on(detector().check(peers.rank, peers.sending, wait, now));
  const std::optional<Running> start = persistent_collectives_.running(peers.key);
  if (start) fail_on(detector().check(*start, wait, now));
}

// Only a failure can end a call that waits for a frame which has begun to arrive.
Landing Core::landing_for(int peer, const FrameHeader& header) {
  if (failure_) return {};
  uint8_t* place = nullptr;
  if (header.kind == FrameKind::kPiece) {
    place = transfers_.landing_for(peer, header);
  } else if (header.kind == FrameKind::kData && key_of(header.call) != 0) {
    place = persistent_collectives_.landing_for(peer, header);
  } else if (header.kind == FrameKind::kData && running_) {
    place = running_->landing_for(peer, header);
  }
  return {place, landing_permit_};
}

void Core::receive(Frame frame, Time now) {
  if (failure_) return;
  const uint64_t call = frame.header.call;
  switch (frame.header.kind) {
    case FrameKind::kData:
    case FrameKind::kCredit:
      persistent_collectives_.wake(key_of(call));
      return context_.mailbox.deliver(std::move(frame));
    case FrameKind::kOffer:
    case FrameKind::kPiece:
    case FrameKind::kGrant:
    case FrameKind::kRefusal:
    case FrameKind::kEagerFreed:
      detector().moved_with(frame.peer, now);
      return transfers_.receive(std::move(frame));
    case FrameKind::kPersistentPiece:
    case FrameKind::kReadyPiece:
    case FrameKind::kClearToSend:
    case FrameKind::kUnready:
    case FrameKind::kConfirm:
    case FrameKind::kConfirmed:
      detector().moved_with(frame.peer, now);
      return persistent_transfers_.receive(std::move(frame));
    case FrameKind::kProbe: return detector().answer(frame, last_move_of(call), now);
    case FrameKind::kPresent:
    case FrameKind::kAbsent: return detector().take_answer(frame, now);
    case FrameKind::kLeaving: detector().leaving(frame.peer, now); return transfers_.end_lost();
    case FrameKind::kWake: return;
    case FrameKind::kFailed: return hear_of_failure(frame);
  }
  throw std::runtime_error("rank " + std::to_string(frame.peer) + " sent an unknown message");
}

void Core::receive(const uint8_t* datagram, size_t size, Time now) {
  if (!is_piece(datagram, size)) return take_packet(datagram, size, now);
  const uint64_t discarded = assembler_.discarded();
  if (const auto whole = assembler_.add(datagram, size))
    take_packet(whole->data(), whole->size(), now);
  context_.counters.discarded += assembler_.discarded() - discarded;
}

void Core::take_packet(const uint8_t* datagram, size_t size, Time now) {
  if (persistent_collectives_.receive(datagram, size, now)) return;
  for (std::optional<Stream>& stream : streams_) {
    if (stream && size >= sizeof(Header) && stream->owns(load<Header>(datagram))) {
      return stream->receive(datagram, size, now);
    }
  }
  ++context_.counters.discarded;
}

void Core::disconnected(int peer, Time now) {
  detector().disconnected(peer, now);
  // A peer that has failed hangs up too, but is not the one to blame.
  if (!failure_ && !next_failure_) transfers_.end_lost();
}

// A peer that has finished the collective has sent all that it had to, so that can end here too.
void Core::hear_of_failure(const Frame& frame) {
  const Outcome failure = BodyReader(frame.body).failure();
  if (!running_ || frame.header.call <= finished_) return fail(failure);
  if (!next_failure_) next_failure_ = failure;
}

void Core::fail_on(const std::optional<Outcome>& trouble) {
  if (trouble) fail(*trouble);
}

void Core::fail(const Outcome& outcome) {
  context_.mailbox.reclaim();
  if (failure_) return;
  const Outcome& failure = failure_.emplace(next_failure_.value_or(outcome));
  landing_permit_.reset();
  if (state_ != kClosed) state_.move_to(state_ == kOpen ? kFailed : kClosed);
  // Passing it on makes every rank blame the same one, not whoever hung up first.
  context_.send_to_others(FrameKind::kFailed, finished_, 0, body_of(failure));
  if (latest_stream_ != nullptr) latest_stream_->abandon();
  running_.reset();
  queued_.clear();
  persistent_transfers_.abandon();
  persistent_collectives_.abandon();
  while (!context_.unfinished.empty()) context_.finish(context_.unfinished.begin()->first, failure);
}

void Core::close(Time timeout, Time now) {
  if (state_ != kOpen && state_ != kFailed) return;
  closing_ = {now, timeout};
  state_.move_to(state_ == kOpen ? kFinishingSends : kClosed);
}

void Core::advance(Time now) {
  check_at_ = kNever;
  loop_back(now);
  run_collectives(now);
  persistent_collectives_.advance(now);
  crowded_ = context_.outbox.size() >= kFullOutbox;
  if (running_) {
    const Running running = running_->running();
    fail_on(
        detector().check(running, {running.began, running_->timeout().value_or(timeout_)}, now));
    check_at_ = detector().next_check();
  } else if (state_ == kFinishingSends || state_ == kFinishingReceives) {
    wind_down(now);
  }
}

bool Core::send_more() {
  if (persistent_transfers_.send_more() || (crowded_ && datagrams().empty())) return true;
  return watched_arena() != nullptr && context_.arena && !context_.arena->sleep();
}

std::deque<Frame>& Core::frames() {
  for (Frame& frame : borrowing_frames()) context_.mailbox.settle(frame);
  reclaim();
  return borrowing_frames();
}

Time Core::deadline() const {
  if (failure_) return kNever;
  const Time overdue = latest_stream_ != nullptr ? latest_stream_->deadline() : kNever;
  return std::min({check_at_, persistent_collectives_.deadline(), overdue});
}

// A rank may send to itself.
void Core::loop_back(Time now) {
  std::deque<Frame>& outgoing = borrowing_frames();
  const auto to_others = [this](const Frame& frame) { return frame.peer != context_.rank; };
  while (!std::all_of(outgoing.begin(), outgoing.end(), to_others)) {
    const auto first = std::stable_partition(outgoing.begin(), outgoing.end(), to_others);
    std::vector<Frame> own(std::make_move_iterator(first), std::make_move_iterator(outgoing.end()));
    outgoing.erase(first, outgoing.end());
    for (Frame& frame : own) context_.mailbox.settle(frame);
    for (Frame& frame : own) receive(std::move(frame), now);
  }
}

void Core::run_collectives(Time now) {
  while (!queued_.empty()) {
    auto& [ticket, call] = queued_.front();
    if (!running_) {
      std::optional<Stream>& own = streams_.at(call.schedule->at_reducers);
      Stream* stream = own && call.schedule->uses_network ? &*own : nullptr;
      if (stream != nullptr) latest_stream_ = stream;
      running_.emplace(std::move(call), ticket, finished_, context_, stream, now);
    }
    if (running_->advance(now)) moved_ = now;
    const Outcome* outcome = running_->outcome();
    if (outcome == nullptr) return;
    for (std::optional<Stream>& stream : streams_) {
      if (stream && outcome->status != Status::kDone) stream->skip_tentative();
    }
    if (outcome->status == Status::kDone) detector().all_made(finished_, running_->digest(), now);
    context_.finish(ticket, *outcome);
    running_.reset();
    queued_.pop_front();
    detector().forget(finished_);
    context_.mailbox.forget_before(++finished_);
    fail_on(next_failure_);
  }
}

// Nothing for a call that this rank has not made. One that waits its turn moves with those before.
std::optional<Time> Core::last_move_of(uint64_t call) const {
  if (key_of(call) != 0) return persistent_collectives_.last_move_of(call);
  return call < finished_ + queued_.size() ? std::optional(moved_) : std::nullopt;
}

// Closing waits for every call but a persistent receive, which may be left started. Any one of them
// that is stuck holds it up, so it watches one at a time.
void Core::wind_down(Time now) {
  const auto& calls = context_.unfinished;
  const auto send =
      std::find_if(calls.begin(), calls.end(), [](auto& call) { return call.second.sending; });
  if (send == calls.end() && state_ == kFinishingSends) {
    persistent_transfers_.confirm_ahead();
    context_.send_to_others(FrameKind::kLeaving, finished_, 0);
    state_.move_to(kFinishingReceives);
  }
  const std::optional<Peers> awaited =
      send != calls.end() ? send->second : transfers_.any_receive();
  if (!awaited) return state_.move_to(kClosed);
  watch(*awaited, closing_, now);
  check_at_ = detector().next_check();
}

}  // namespace wiresum
