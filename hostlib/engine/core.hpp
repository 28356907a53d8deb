// One rank, without I/O: it runs calls in order, and knows when a peer is lost or missing.
// Sockets drive it in a worker, and a simulated network in the tests.
#pragma once

#include "execution.hpp"

namespace wiresum {

class Core {
 public:
  Core(int rank, int size, Time timeout, std::optional<Job> job);

  void submit(Call call) { queued_.push_back(std::move(call)); }
  void receive(Frame frame);
  void receive(const uint8_t* datagram, size_t size, Time now);
  void disconnected(int peer, Time now);

  // Ends the communicator here and, by a frame, on every other rank.
  void fail(const Outcome& outcome);

  // Finishes the queued calls, then serves results until no peer can need them.
  void close() { closing_ = true; }
  bool closed() const { return closing_ && queued_.empty() && (failure_ || released_); }

  void advance(Time now);
  Time deadline() const { return std::min(watch_at_, stream_ ? stream_->deadline() : kNever); }

  std::deque<Frame>& frames() { return mail_.outgoing(); }
  Outbox& datagrams() { return outbox_; }
  std::deque<Outcome>& outcomes() { return outcomes_; }  // in the order of the calls
  Counters& counters() { return counters_; }
  int window() const { return stream_ ? stream_->window() : 0; }

 private:
  struct Peer {
    bool present = false;           // it answered the last roll call
    std::optional<uint64_t> calls;  // how many it made, once it is leaving
    bool released = false;          // it was told that it may leave
    bool releases = false;          // it said that this rank may
    Time disconnected = kNever;
  };

  void run_calls(Time now);
  void watch_peers(Time now);
  void release_peers();
  void leave(Time now);
  void end(const Outcome& outcome);
  void tell_all(FrameKind kind, const Bytes& body = {});

  int rank_;
  Time timeout_;
  std::vector<Peer> peers_;
  Mail mail_;
  Outbox outbox_;
  Counters counters_;
  std::optional<Stream> stream_;

  std::deque<Call> queued_;
  std::optional<Execution> running_;
  uint64_t finished_ = 0;  // calls, and so the number of the one that runs
  std::deque<Outcome> outcomes_;
  std::optional<Outcome> failure_;

  Time progressed_{};
  uint64_t blocks_seen_ = 0;
  bool roll_called_ = false;
  Time watch_at_ = kNever;

  bool closing_ = false;
  Time left_ = kNever;
  bool released_ = false;
};

}  // namespace wiresum
