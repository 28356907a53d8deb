#include "core.hpp"

#include <utility>

namespace wiresum {
namespace {

using namespace std::chrono_literals;

// A rank may exit as soon as its last call returns, while the others' is still finishing.
constexpr Time kGrace = 500ms;

// How long before the timeout the roll is called, at most.
constexpr Time kRollCallLead = 2s;

}  // namespace

Core::Core(int rank, int size, Time timeout, std::optional<Job> job)
    : rank_(rank),
      timeout_(timeout),
      peers_(size),
      mail_(size),
      transfers_(rank, size, mail_, outcomes_) {
  if (job) stream_.emplace(std::move(*job), outbox_, counters_);
  peers_.at(rank).releases = true;
}

void Core::submit(uint64_t ticket, Call call) {
  if (failure_) {
    outcomes_.emplace_back(ticket, *failure_);
  } else if (auto* collective = std::get_if<Collective>(&call)) {
    queued_.emplace_back(ticket, std::move(*collective));
  } else {
    transfers_.submit(ticket, std::get<Transfer>(std::move(call)));
  }
}

void Core::receive(Frame frame, Time now) {
  if (failure_) return;
  Peer& peer = peers_.at(frame.peer);
  const uint64_t call = frame.header.call;
  switch (frame.header.kind) {
    case FrameKind::kData:
    case FrameKind::kReady: return mail_.deliver(std::move(frame));
    case FrameKind::kPiece:
    case FrameKind::kGrant: transferred_ = now; [[fallthrough]];
    case FrameKind::kOffer:
    case FrameKind::kRefusal:
    case FrameKind::kSettled: return transfers_.receive(std::move(frame));
    case FrameKind::kRollCall: return answer_roll_call(frame.peer, call, now);
    case FrameKind::kPresent: peer.present = peer.present || call == finished_; [[fallthrough]];
    case FrameKind::kBusy: return hear_of_progress(Time(frame.header.index), now);
    case FrameKind::kLeaving: peer.calls = call; return;
    case FrameKind::kReleased: peer.releases = true; return;
    case FrameKind::kFailed: return fail(BodyReader(frame.body).outcome());
  }
  throw std::runtime_error("rank " + std::to_string(frame.peer) + " sent an unknown message");
}

void Core::receive(const uint8_t* datagram, size_t size, Time now) {
  if (stream_) stream_->receive(datagram, size, now);
}

void Core::disconnected(int peer, Time now) {
  peers_.at(peer).disconnected = now;
  peers_.at(peer).releases = true;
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
}

void Core::advance(Time now) {
  watch_at_ = kNever;
  loop_back(now);
  run_collectives(now);
  if (running_) watch_collective(now);
  watch_transfers(now);
  if (failure_) return;
  release_peers();
  if (closing_ != kNever && !running_ && !transfers_.sending()) leave(now);
}

// A rank may send to itself.
void Core::loop_back(Time now) {
  std::deque<Frame>& outgoing = frames();
  for (size_t i = 0; i < outgoing.size();) {
    if (outgoing[i].peer != rank_) {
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
      running_.emplace(std::move(call), finished_, rank_, int(peers_.size()), mail_,
                       stream_ ? &*stream_ : nullptr);
    }
    // A leader's own contribution can complete a block, and that can free the next chunk.
    bool moved = false;
    do {
      moved |= std::exchange(blocks_seen_, counters_.blocks) != counters_.blocks;
      moved |= running_->advance();
      if (stream_) stream_->advance(now);
    } while (blocks_seen_ != counters_.blocks);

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

Time Core::roll_call_after() const { return timeout_ - std::min(timeout_ / 2, kRollCallLead); }

void Core::answer_roll_call(int peer, uint64_t call, Time now) {
  const bool present = call < finished_ + queued_.size();
  const FrameKind kind = present ? FrameKind::kPresent : FrameKind::kBusy;
  if (present || running_) mail_.send(peer, kind, call, (now - moved_).count());
}

// A rank with little to do in a call may have to wait long for those that have much.
void Core::hear_of_progress(Time idle, Time now) {
  if (idle >= roll_call_after() || now - idle <= progressed_) return;
  progressed_ = now - idle;
  roll_called_ = false;
}

void Core::watch_collective(Time now) {
  const Time roll_call_at = progressed_ + roll_call_after();
  if (!roll_called_ && now >= roll_call_at) {
    roll_called_ = true;
    for (Peer& peer : peers_) peer.present = false;
    tell_all(FrameKind::kRollCall);
  }
  Time next = roll_called_ ? progressed_ + timeout_ : roll_call_at;

  std::vector<int> missing;
  for (int rank = 0; rank < int(peers_.size()); ++rank) {
    const Peer& peer = peers_[rank];
    // One that left in good order after this call has sent all that it had to.
    if (peer.disconnected != kNever && peer.calls.value_or(0) <= finished_) {
      const Time lost_at =
          std::max(peer.disconnected, progressed_) + std::min(kGrace, timeout_ / 2);
      if (now >= lost_at) return fail(loss_of(rank));
      next = std::min(next, lost_at);
    }
    if (now >= progressed_ + timeout_ && !peer.present && rank != rank_) missing.push_back(rank);
  }
  if (now >= progressed_ + timeout_) return fail({Status::kTimeout, missing, {}});
  watch_at_ = next;
}

void Core::watch_transfers(Time now) {
  std::optional<Outcome> trouble;
  std::map<uint64_t, Time> still_awaited;
  transfers_.each([&](uint64_t ticket, int peer, bool sending) {
    if (!trouble) trouble = obstacle(peer, sending);
    Time since = closing_;
    if (const auto found = awaited_.find(ticket); found != awaited_.end()) {
      since = std::min(since, found->second);
      still_awaited.insert(*found);
    }
    if (since == kNever) return;
    const Time limit = std::max({since, transferred_, moved_}) + timeout_;
    watch_at_ = std::min(watch_at_, limit);
    if (now < limit || trouble) return;
    trouble = Outcome{Status::kTimeout, {}, {}};
    for (int rank = 0; rank < int(peers_.size()); ++rank) {
      if (rank == peer || (peer == kAnyRank && rank != rank_)) trouble->ranks.push_back(rank);
    }
  });
  awaited_ = std::move(still_awaited);
  if (trouble) fail(*trouble);
}

// Why a transfer with this rank can never end. One that is leaving may still receive.
std::optional<Outcome> Core::obstacle(int rank, bool sending) const {
  if (rank != kAnyRank) {
    const Peer& peer = peers_.at(rank);
    if (peer.disconnected != kNever || (peer.calls && !sending)) return loss_of(rank);
    return {};
  }
  size_t leaving = 0;
  for (int other = 0; other < int(peers_.size()); ++other) {
    const Peer& peer = peers_[other];
    if (peer.calls ? ++leaving == peers_.size() - 1 : peer.disconnected != kNever) {
      return loss_of(other);
    }
  }
  return {};
}

Outcome Core::loss_of(int rank) const {
  const char* cause = peers_.at(rank).calls ? "it closed its communicator without making this call"
                                            : "its connection ended";
  return {Status::kPeerLost, {rank}, {cause}};
}

void Core::release_peers() {
  for (int rank = 0; rank < int(peers_.size()); ++rank) {
    Peer& peer = peers_[rank];
    if (peer.calls && *peer.calls <= finished_ && !std::exchange(peer.released, true)) {
      mail_.send(rank, FrameKind::kReleased, finished_);
    }
  }
}

void Core::leave(Time now) {
  if (left_ == kNever) {
    left_ = now;
    tell_all(FrameKind::kLeaving);
  }
  released_ = now >= left_ + timeout_ ||
              std::all_of(peers_.begin(), peers_.end(), [](const Peer& p) { return p.releases; });
  if (!released_) watch_at_ = std::min(watch_at_, left_ + timeout_);
}

void Core::tell_all(FrameKind kind, const Bytes& body) {
  for (int peer = 0; peer < int(peers_.size()); ++peer) {
    if (peer != rank_) mail_.send(peer, kind, finished_, 0, body);
  }
}

}  // namespace wiresum
