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
    : rank_(rank), timeout_(timeout), peers_(size) {
  if (job) stream_.emplace(std::move(*job), outbox_, counters_);
  peers_.at(rank).releases = true;
}

void Core::receive(Frame frame) {
  if (failure_) return;
  Peer& peer = peers_.at(frame.peer);
  const uint64_t call = frame.header.call;
  switch (frame.header.kind) {
    case FrameKind::kData: return mail_.deliver(std::move(frame));
    case FrameKind::kRollCall:
      if (call < finished_ + queued_.size() + (running_ ? 1 : 0)) {
        mail_.send(frame.peer, FrameKind::kPresent, call);
      }
      return;
    case FrameKind::kPresent: peer.present = peer.present || call == finished_; return;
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
  if (running_) end(outcome);
}

void Core::advance(Time now) {
  watch_at_ = kNever;
  run_calls(now);
  if (running_) watch_peers(now);
  if (failure_) {
    outcomes_.insert(outcomes_.end(), queued_.size(), *failure_);
    queued_.clear();
    return;
  }
  release_peers();
  if (closing_ && !running_) leave(now);
}

void Core::run_calls(Time now) {
  while (!failure_ && (running_ || !queued_.empty())) {
    bool progressed = !running_;
    if (!running_) {
      running_.emplace(std::move(queued_.front()), finished_, rank_, int(peers_.size()), mail_,
                       stream_ ? &*stream_ : nullptr);
      queued_.pop_front();
    }
    // A leader's own contribution can complete a block, and that can free the next chunk.
    do {
      progressed |= std::exchange(blocks_seen_, counters_.blocks) != counters_.blocks;
      progressed |= running_->advance();
      if (stream_) stream_->advance(now);
    } while (blocks_seen_ != counters_.blocks);

    if (progressed) {
      progressed_ = now;
      roll_called_ = false;
    }
    if (!running_->outcome()) return;
    end(*running_->outcome());
  }
}

void Core::end(const Outcome& outcome) {
  outcomes_.push_back(outcome);
  running_.reset();
  ++finished_;
}

void Core::watch_peers(Time now) {
  const Time roll_call_at = progressed_ + timeout_ - std::min(timeout_ / 2, kRollCallLead);
  if (!roll_called_ && now >= roll_call_at) {
    roll_called_ = true;
    for (Peer& peer : peers_) peer.present = false;
    tell_all(FrameKind::kRollCall);
  }
  Time next = roll_called_ ? progressed_ + timeout_ : roll_call_at;

  std::vector<int> missing;
  for (int rank = 0; rank < int(peers_.size()); ++rank) {
    const Peer& peer = peers_[rank];
    if (peer.disconnected != kNever) {
      const Time lost_at =
          std::max(peer.disconnected, progressed_) + std::min(kGrace, timeout_ / 2);
      const char* cause = peer.calls ? "it closed its communicator without making this call"
                                     : "its connection ended";
      if (now >= lost_at) return fail({Status::kPeerLost, {rank}, {cause}});
      next = std::min(next, lost_at);
    }
    if (now >= progressed_ + timeout_ && !peer.present && rank != rank_) missing.push_back(rank);
  }
  if (now >= progressed_ + timeout_) return fail({Status::kTimeout, missing, {}});
  watch_at_ = next;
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
  if (!released_) watch_at_ = left_ + timeout_;
}

void Core::tell_all(FrameKind kind, const Bytes& body) {
  for (int peer = 0; peer < int(peers_.size()); ++peer) {
    if (peer != rank_) mail_.send(peer, kind, finished_, 0, body);
  }
}

}  // namespace wiresum
