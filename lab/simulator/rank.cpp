#include "rank.hpp"

#include <utility>

namespace sim {

using wiresum::Frame;

Rank::Rank(Communicator& communicator, std::shared_ptr<wiresum::Core> core, Endpoint endpoint,
           size_t most_queued)
    : communicator_(communicator),
      rank_(int(communicator.ranks.size())),
      endpoint_(endpoint),
      most_queued_(most_queued),
      core_(std::move(core)) {
  communicator.ranks.push_back(this);
  endpoint.nic.listeners[endpoint.udp_port] = [this](const uint8_t* datagram, size_t length) {
    if (dead_) return;
    if (pauses_ > 0) return void(unread_datagrams_.emplace_back(datagram, datagram + length));
    core_->receive(datagram, length, now());
    advance();
  };
}

void Rank::call(wiresum::Collective collective) {
  first_block = ended = kNever;
  in_call_ = true;
  ++communicator_.busy;
  if (dead_) return finish({wiresum::Status::kPeerLost, {rank_}, {"it was killed"}});
  core_->submit(0, std::move(collective), now());
  timer_.set(now());
}

void Rank::pause(bool paused) {
  pauses_ += paused ? 1 : -1;
  if (pauses_ > 0) return;
  for (Frame& frame : std::exchange(unread_frames_, {})) core_->receive(std::move(frame), now());
  for (const Bytes& datagram : std::exchange(unread_datagrams_, {})) {
    core_->receive(datagram.data(), datagram.size(), now());
  }
  advance();
}

void Rank::kill() {
  dead_ = true;
  if (in_call_) finish({wiresum::Status::kPeerLost, {rank_}, {"it was killed"}});
  for (Rank* peer : communicator_.ranks) {
    peer->core_->disconnected(rank_, now());
    peer->advance();
  }
}

void Rank::advance() {
  if (dead_ || pauses_ > 0) return;
  do {
    core_->advance(now());
    for (auto& frames = core_->frames(); !frames.empty(); frames.pop_front()) {
      send(std::move(frames.front()));
    }
    send_datagrams();
  } while (core_->send_more());
  for (auto& [ticket, result] : std::exchange(core_->outcomes(), {})) finish(std::move(result));
  timer_.set(std::max(core_->deadline(), now() + Time(1)));
}

// As under Linux, a socket that is full wakes its owner once half of that has left.
void Rank::send_datagrams() {
  while (!leaving_.empty() && leaving_.front() <= now()) leaving_.pop_front();
  for (auto& datagrams = core_->datagrams(); !datagrams.empty(); datagrams.pop_front()) {
    if (leaving_.size() >= most_queued_) return timer_.set(leaving_[leaving_.size() / 2]);
    const auto& [to, bytes, yields] = datagrams.front();
    const size_t size = kUdpHeaders + bytes.size();
    Bytes frame = headers({endpoint_.nic.ip, endpoint_.udp_port}, {to.address, endpoint_.udp_port},
                          false, size);
    frame.insert(frame.end(), bytes.begin(), bytes.end());
    endpoint_.nic.send({std::move(frame), size});
    leaving_.push_back(endpoint_.nic.link->idle_at());
    const auto header = wiresum::load<wiresum::Header>(bytes.data());
    if (header.operation() == wiresum::Operation::kSum &&
        header.kind == wiresum::Kind::kContribution) {
      first_block = std::min(first_block, now());
    }
  }
}

void Rank::send(Frame frame) {
  Rank& peer = *communicator_.ranks.at(std::exchange(frame.peer, rank_));
  if (peer.endpoint_.host == endpoint_.host) {
    const Time copying((sizeof(frame.header) + frame.body.size()) * 8'000'000'000 /
                       communicator_.memory.rate);
    memory_idle_at_ = std::max(memory_idle_at_, now()) + copying;
    return at(memory_idle_at_ + communicator_.memory.delay,
              [&peer, frame = std::move(frame)]() mutable { peer.take(std::move(frame)); });
  }
  auto found = transports_.find(peer.rank_);
  if (found == transports_.end()) {
    const auto end = [](const Endpoint& s) {
      return Transport::End{s.nic, {s.nic.ip, s.tcp_port}};
    };
    const auto deliver = [&peer](Frame whole) { peer.take(std::move(whole)); };
    found = transports_
                .try_emplace(peer.rank_, end(endpoint_), end(peer.endpoint_),
                             communicator_.transport, deliver)
                .first;
  }
  found->second.write(std::move(frame));
}

void Rank::take(Frame frame) {
  if (dead_) return;
  if (pauses_ > 0) return unread_frames_.push_back(std::move(frame));
  core_->receive(std::move(frame), now());
  advance();
}

void Rank::finish(wiresum::Outcome result) {
  outcome = std::move(result);
  ended = now();
  in_call_ = false;
  if (--communicator_.busy == 0) event_core->stop();
}

}  // namespace sim
