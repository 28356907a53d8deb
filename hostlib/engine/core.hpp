// One rank, without I/O: it runs collectives in order, and knows when a peer is lost or missing.
// Sockets drive it in a worker, and a simulated network in the tests.
#pragma once

#include "rounds.hpp"
#include "routes.hpp"
#include "transfers.hpp"

namespace wiresum {

class Core {
 public:
  Core(int rank, int size, Time timeout, std::optional<Job> job);

  // `ticket` is the caller's name for the call, and is new each time.
  void submit(uint64_t ticket, Call call);

  // A transfer, trip or round may start long before its peer's. It times out only once awaited.
  void await(uint64_t ticket, Time now) { awaited_.emplace(ticket, now); }

  void receive(Frame frame, Time now);
  void receive(const uint8_t* datagram, size_t size, Time now);
  void disconnected(int peer, Time now);

  // Ends the communicator here and, by a frame, on every other rank.
  void fail(const Outcome& outcome);

  // Finishes the calls, then serves results until no peer can need them.
  void close(Time now) { closing_ = std::min(closing_, now); }
  bool closed() const { return closing_ != kNever && transfers_.idle() && (failure_ || released_); }

  void advance(Time now);
  Time deadline() const;

  // Once frames and datagrams have been taken: returns whether to advance and ask again.
  bool send_more() { return routes_.send_more() || (crowded_ && outbox_.empty()); }

  std::deque<Frame>& frames() { return mail_.outgoing(); }
  Outbox& datagrams() { return outbox_; }
  Outcomes& outcomes() { return outcomes_; }
  Counters& counters() { return counters_; }
  int window() const { return stream_ ? stream_->window() : 0; }

 private:
  void loop_back(Time now);
  void run_collectives(Time now);
  void answer_roll_call(int peer, uint64_t call, Time now);
  void hear_of_progress(Time idle, Time now);
  void watch_collective(Time now);
  void watch_awaited(Time now);
  std::optional<Outcome> watch_transfer(int peer, Time awaited, Time now);
  void release_peers();
  void leave(Time now);
  void tell_all(FrameKind kind, const Bytes& body = {});

  Roster roster_;
  std::set<int> departing_;  // those that are leaving, or gone
  Mail mail_;
  Outbox outbox_;
  bool crowded_ = false;  // a stream may have held blocks back for it
  Counters counters_;
  std::optional<Stream> stream_;
  Outcomes outcomes_;
  std::optional<Outcome> failure_;

  std::deque<std::pair<uint64_t, Collective>> queued_;  // with tickets; the first may be running
  std::optional<Execution> running_;
  uint64_t finished_ = 0;  // collectives, and so the number of the one that runs
  Time moved_{};           // when a collective last moved data here
  Time progressed_{};      // or began here, or moved data on a peer
  bool roll_called_ = false;

  Transfers transfers_;
  Routes routes_;
  Rounds rounds_;
  std::map<uint64_t, Time> awaited_;  // since when
  Time transferred_{};

  Time watch_at_ = kNever;
  Time closing_ = kNever;
  Time left_ = kNever;
  bool released_ = false;
};

}  // namespace wiresum
