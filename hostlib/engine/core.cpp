#include "core.hpp"

#include <utility>

namespace wiresum {

Core::Core(int rank, int size, Time timeout, std::optional<Job> job)
    : roster_(rank, size, timeout),
      transfers_(rank, size, mail_, outcomes_),
      routes_(rank, mail_, outcomes_),
      rounds_(roster_, job, mail_, outbox_, counters_, outcomes_) {
  if (job) stream_.emplace(std::move(*job), outbox_, counters_);
}

void Core::submit(uint64_t ticket, Call call) {
  if (failure_) {
    outcomes_.emplace_back(ticket, *failure_);
  } else if (auto* collective = std::get_if<Collective>(&call)) {
    queued_.emplace_back(ticket, std::move(*collective));
  } else if (auto* transfer = std::get_if<Transfer>(&call)) {
    transfers_.submit(ticket, std::move(*transfer));
  } else if (const auto* trip = std::get_if<Trip>(&call)) {
    routes_.submit(ticket, *trip);
  } else if (const auto* round = std::get_if<Round>(&call)) {
    rounds_.submit(ticket, *round);
  } else {
    routes_.submit(ticket, std::get<Inquiry>(call));
  }
}

void Core::receive(Frame frame, Time now) {
  if (failure_) return;
  Roster::Peer& peer = roster_[frame.peer];
  const uint64_t call = frame.header.call;
  const bool of_roll =
      frame.header.kind == FrameKind::kRollCall || frame.header.kind == FrameKind::kPresent;
  if (of_roll && series_of(call) != 0) return rounds_.receive(frame);
  switch (frame.header.kind) {
    case FrameKind::kData:
    case FrameKind::kReady: return mail_.deliver(std::move(frame));
    case FrameKind::kPiece:
    case FrameKind::kGrant: transferred_ = now; [[fallthrough]];
    case FrameKind::kOffer:
    case FrameKind::kRefusal:
    case FrameKind::kSettled: return transfers_.receive(std::move(frame));
    case FrameKind::kLoad:
    case FrameKind::kReadyLoad:
    case FrameKind::kClear: transferred_ = now; [[fallthrough]];
    case FrameKind::kUnready:
    case FrameKind::kInquiry:
    case FrameKind::kReceipt: return routes_.receive(std::move(frame));
    case FrameKind::kRollCall: return answer_roll_call(frame.peer, call, now);
    case FrameKind::kPresent: peer.present = peer.present || call == finished_; [[fallthrough]];
    case FrameKind::kBusy: return hear_of_progress(Time(frame.header.index), now);
    case FrameKind::kLeaving:
      peer.calls = call;
      departing_.insert(frame.peer);
      return;
    case FrameKind::kReleased: peer.releases = true; return;
    case FrameKind::kFailed: return fail(BodyReader(frame.body).failure());
  }
  throw std::runtime_error("rank " + std::to_string(frame.peer) + " sent an unknown message");
}

void Core::receive(const uint8_t* datagram, size_t size, Time now) {
  if (Stream* own = rounds_.stream_for(datagram, size)) return own->receive(datagram, size, now);
  if (stream_) stream_->receive(datagram, size, now);
}

void Core::disconnected(int peer, Time now) {
  roster_[peer].disconnected = now;
  roster_[peer].releases = true;
  departing_.insert(peer);
}

void Core::fail(const Outcome& outcome) {
  if (failure_) return;
  // Passing it on makes every rank blame the same one, not whoever hung up first.
  Bytes body;
  append_outcome(body, outcome);
  tell_all(FrameKind::kFailed, body);
  failure_ = outcome;
  if (stream_) stream_->abandon();
  running_.reset();
  for (const auto& [ticket, call] : std::exchange(queued_, {})) {
    outcomes_.emplace_back(ticket, outcome);
  }
  transfers_.fail(outcome);
  routes_.fail(outcome);
  rounds_.fail(outcome);
}

void Core::advance(Time now) {
  watch_at_ = kNever;
  loop_back(now);
  run_collectives(now);
  rounds_.advance(now);
  crowded_ = outbox_.size() >= kFullOutbox;
  if (running_) watch_collective(now);
  watch_awaited(now);
  if (failure_) return;
  release_peers();
  if (closing_ == kNever || running_ || rounds_.running()) return;
  if (!transfers_.sending() && !routes_.sending()) leave(now);
}

Time Core::deadline() const {
  return std::min({watch_at_, rounds_.deadline(), stream_ ? stream_->deadline() : kNever});
}

// A rank may send to itself.
void Core::loop_back(Time now) {
  std::deque<Frame>& outgoing = frames();
  for (size_t i = 0; i < outgoing.size();) {
    if (outgoing[i].peer != roster_.rank()) {
      ++i;
      continue;
    }
    Frame frame = std::move(outgoing[i]);
    outgoing.erase(outgoing.begin() + ptrdiff_t(i));
    receive(std::move(frame), now);
  }
}

void Core::run_collectives(Time now) {
  while (!queued_.empty()) {
    auto& [ticket, call] = queued_.front();
    const bool begins = !running_;
    if (!running_) {
      running_.emplace(std::move(call), finished_, roster_.rank(), roster_.size(), mail_,
                       stream_ ? &*stream_ : nullptr);
    }
    const bool moved = running_->advance(now);
    if (moved) moved_ = now;
    if (moved || begins) {
      progressed_ = now;
      roll_called_ = false;
    }
    const std::optional<Outcome>& outcome = running_->outcome();
    if (!outcome) return;
    outcomes_.emplace_back(ticket, *outcome);
    running_.reset();
    queued_.pop_front();
    mail_.forget_before(++finished_);
  }
}

void Core::answer_roll_call(int peer, uint64_t call, Time now) {
  const bool present = call < finished_ + queued_.size();
  const FrameKind kind = present ? FrameKind::kPresent : FrameKind::kBusy;
  if (present || running_) mail_.send(peer, kind, call, (now - moved_).count());
}

// A rank with little to do in a call may have to wait long for those that have much.
void Core::hear_of_progress(Time idle, Time now) {
  if (idle < Time::zero() || idle >= roster_.roll_call_after() || now - idle <= progressed_) return;
  progressed_ = now - idle;
  roll_called_ = false;
}

void Core::watch_collective(Time now) {
  const Time roll_call_at = progressed_ + roster_.roll_call_after();
  if (!roll_called_ && now >= roll_call_at) {
    roll_called_ = true;
    for (int rank = 0; rank < roster_.size(); ++rank) roster_[rank].present = false;
    tell_all(FrameKind::kRollCall);
  }
  Time next = roll_called_ ? progressed_ + roster_.timeout() : roll_call_at;

  for (const int rank : departing_) {
    // One that left in good order after this call has sent all that it had to.
    if (roster_[rank].calls.value_or(0) > finished_) continue;
    const Time lost_at = roster_.lost_at(rank, progressed_);
    if (now >= lost_at) return fail(roster_.loss_of(rank));
    next = std::min(next, lost_at);
  }
  watch_at_ = next;
  if (now < progressed_ + roster_.timeout()) return;

  Outcome timeout{Status::kTimeout, {}, {}};
  for (int rank = 0; rank < roster_.size(); ++rank) {
    if (!roster_[rank].present && rank != roster_.rank()) timeout.ranks.push_back(rank);
  }
  fail(timeout);
}

// A persistent request that nobody waits for is no cause to fail, so a receive may be left started.
void Core::watch_awaited(Time now) {
  std::map<uint64_t, Time> still_awaited;
  const auto since = [&](uint64_t ticket, Time otherwise) {
    const auto found = awaited_.find(ticket);
    if (found == awaited_.end()) return otherwise;
    still_awaited.insert(*found);
    return std::min(otherwise, found->second);
  };
  std::optional<Outcome> trouble =
      rounds_.watch(now, [&](uint64_t ticket) { return since(ticket, closing_); });
  transfers_.each([&](uint64_t ticket, int peer, bool sending) {
    if (!trouble) trouble = roster_.obstacle(peer, sending);
    if (!trouble) trouble = watch_transfer(peer, since(ticket, closing_), now);
  });
  routes_.each([&](uint64_t ticket, int peer, bool sending) {
    const Time awaited = since(ticket, sending ? closing_ : kNever);
    if (!trouble && awaited != kNever) trouble = roster_.obstacle(peer, sending);
    if (!trouble) trouble = watch_transfer(peer, awaited, now);
  });
  awaited_ = std::move(still_awaited);
  if (trouble) fail(*trouble);
}

std::optional<Outcome> Core::watch_transfer(int peer, Time awaited, Time now) {
  if (awaited == kNever) return {};
  const Time limit = std::max({awaited, transferred_, moved_}) + roster_.timeout();
  watch_at_ = std::min(watch_at_, limit);
  if (now < limit) return {};
  Outcome timeout{Status::kTimeout, {}, {}};
  for (int rank = 0; rank < roster_.size(); ++rank) {
    if (rank == peer || (peer == kAnyRank && rank != roster_.rank())) timeout.ranks.push_back(rank);
  }
  return timeout;
}

void Core::release_peers() {
  for (const int rank : departing_) {
    Roster::Peer& peer = roster_[rank];
    if (!peer.calls || *peer.calls > finished_ || rounds_.needs(rank)) continue;
    if (!std::exchange(peer.released, true)) mail_.send(rank, FrameKind::kReleased, finished_);
  }
}

void Core::leave(Time now) {
  if (left_ == kNever) {
    left_ = now;
    routes_.take_leave();
    rounds_.take_leave();
    tell_all(FrameKind::kLeaving);
  }
  released_ = now >= left_ + roster_.timeout() || roster_.all_release();
  if (!released_) watch_at_ = std::min(watch_at_, left_ + roster_.timeout());
}

void Core::tell_all(FrameKind kind, const Bytes& body) {
  for (int peer = 0; peer < roster_.size(); ++peer) {
    if (peer != roster_.rank()) mail_.send(peer, kind, finished_, 0, body);
  }
}

}  // namespace wiresum
