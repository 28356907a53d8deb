// One rank, without I/O: it runs collectives in order, and the other calls beside them.
// Sockets drive it in a worker, and a simulated network in the tests.
#pragma once

#include "persistent_collectives.hpp"
#include "persistent_transfers.hpp"
#include "transfers.hpp"

namespace wiresum {

class Core {
 public:
  // `timeout` is that of a collective that has none of its own.
  Core(int rank, int size, Time timeout, std::optional<Job> job);

  // `ticket` is the caller's name for the call, and is new each time.
  void submit(uint64_t ticket, Call call, Time now);

  // Ends the communicator if an unfinished call never can. Whoever waits for one repeats this.
  // A plain collective needs none of it: all ranks must make it, so it is watched from its start.
  void watch(const Peers& peers, Wait wait, Time now);

  void receive(Frame frame, Time now);
  void receive(const uint8_t* datagram, size_t size, Time now);
  void disconnected(int peer, Time now);

  // Has the peer answer at once.
  void ping(int peer, Time now) {
    mailbox_.send(peer, FrameKind::kProbe, kPointToPoint, now.count());
  }

  // Ends the communicator here and, by a frame, on every other rank.
  void fail(const Outcome& outcome);
  const std::optional<Outcome>& failure() const { return failure_; }

  // Finishes the calls, and tells the peers that this rank sends no more.
  void close(Time timeout, Time now) { closing_ = closing_.value_or(Wait{now, timeout}); }
  bool closed() const { return closing_ && transfers_.idle() && (failure_ || left_); }

  void advance(Time now);
  Time deadline() const;

  // Once frames and datagrams have been taken: returns whether to advance and ask again.
  bool send_more() { return persistent_transfers_.send_more() || (crowded_ && outbox_.empty()); }

  std::deque<Frame>& frames() { return mailbox_.outgoing(); }
  Outbox& datagrams() { return outbox_; }
  Outcomes& outcomes() { return outcomes_; }
  Counters& counters() { return counters_; }
  Detector& detector() { return detector_; }
  int window() const { return stream_ ? stream_->window() : 0; }

 private:
  void loop_back(Time now);
  void run_collectives(Time now);
  std::optional<Time> last_move_of(uint64_t call) const;
  void hear_of_failure(const Frame& frame);
  void wind_down(Wait wait, Time now);
  void heed(const std::optional<Outcome>& trouble);
  void tell_all(FrameKind kind, const Bytes& body = {});

  Time timeout_;
  Mailbox mailbox_;
  Detector detector_;
  Outbox outbox_;
  bool crowded_ = false;  // a stream may have held blocks back for it
  Counters counters_;
  std::optional<Stream> stream_;
  Outcomes outcomes_;
  std::optional<Outcome> failure_;
  std::optional<Outcome> next_failure_;  // a peer's, which spares the collective that is running

  std::deque<std::pair<uint64_t, Collective>> queued_;  // with tickets; the first may be running
  std::optional<Execution> running_;
  uint64_t finished_ = 0;  // collectives, and so the number of the one that runs
  Time began_{};           // when that one did
  Time moved_{};           // when a collective last moved data here

  Transfers transfers_;
  PersistentTransfers persistent_transfers_;
  PersistentCollectives persistent_collectives_;

  Time look_at_ = kNever;  // when the detector must judge again
  std::optional<Wait> closing_;
  bool left_ = false;
};

}  // namespace wiresum
