// One rank, without I/O: it runs collectives in order, and the other calls beside them. A driver
// gives it calls, messages and the time, has it advance, and takes frames, datagrams and outcomes.
// Sockets do that in a worker, and a simulated network in the simulator and the tests.
//
// Every call gets exactly one outcome. After a failure, no tensor is touched again.
#pragma once

#include "persistent_collectives.hpp"
#include "persistent_transfers.hpp"
#include "transfers.hpp"

namespace wiresum {

class Core {
 public:
  // `timeout` is that of a collective that has none of its own. `arena` is null, or on every rank
  // the memory of an Arena.
  Core(int rank, int size, Time timeout, const Jobs& jobs, uint8_t* arena = nullptr);

  // Lets it take tensors on a GPU. A call's outcome can come while `copier` still has copies of
  // them: after a failure, and for a receive. The driver then holds the outcome back.
  void copy_with(Copier& copier) { context_.copier = &copier; }
  void copied(const Copy& copy) {
    if (!failure_) copy.then();
  }

  // `ticket` is the caller's name for the call, and is new each time. Returns the call's summary,
  // which lasts until the next one. A Flush has none, nor has a call that comes after a failure.
  const CallSummary* submit(uint64_t ticket, Call call, Time now);

  // Of a call that was submitted; or, if that is queued, of the collective that runs before it.
  CallProgress progress_of(uint64_t ticket) const;
  std::optional<uint64_t> running_ticket() const {
    return running_ ? std::optional(queued_.front().first) : std::nullopt;
  }
  void observe_with(PhaseObserver* observer) { context_.observer = observer; }

  // Ends the communicator if an unfinished call never can. Whoever waits for one repeats this.
  // A plain collective needs none of it: all ranks must make it, so it is watched from its start.
  void watch(const Peers& peers, Wait wait, Time now);

  // A driver may ask this once it has a frame's header. If it gets a place and puts the body
  // there, it marks the frame as landed.
  Landing landing_for(int peer, const FrameHeader& header);

  void receive(Frame frame, Time now);
  void receive(const uint8_t* datagram, size_t size, Time now);
  void disconnected(int peer, Time now);

  // Has the peer answer at once.
  void ping(int peer, Time now) {
    context_.mailbox.send(peer, FrameKind::kProbe, kPointToPoint, now.count());
  }

  // Ends the communicator here and, by a frame, on every other rank.
  void fail(const Outcome& outcome);
  const std::optional<Outcome>& failure() const { return failure_; }

  // Finishes the calls, and tells the peers that this rank sends no more.
  void close(Time timeout, Time now);
  bool closed() const { return state_ == kClosed; }

  void advance(Time now);
  Time deadline() const;

  // Once frames and datagrams have been taken: returns whether to advance and ask again.
  bool send_more();

  // The arena, if this rank is at one of its barriers. A driver may watch that before it asks
  // `send_more`, and advance once all have come. That spares it being woken by a frame.
  const Arena* watched_arena() const {
    return running_ && context_.arena && context_.arena->watching() ? &*context_.arena : nullptr;
  }

  // The second saves a copy, but a driver must then call `reclaim` before it hands out an outcome.
  std::deque<Frame>& frames();
  std::deque<Frame>& borrowing_frames() { return context_.mailbox.outgoing(); }
  void reclaim() { context_.mailbox.reclaim(); }

  BufferPool& pool() { return context_.mailbox.pool(); }
  Outbox& datagrams() { return context_.outbox; }
  Outcomes& outcomes() { return context_.outcomes; }
  Counters& counters() { return context_.counters; }
  Detector& detector() { return context_.detector; }
  int window() const { return latest_stream_ != nullptr ? latest_stream_->window() : 0; }

 private:
  enum State : uint8_t { kOpen, kFinishingSends, kFinishingReceives, kFailed, kClosed };
  static constexpr Transition<State> kLife[] = {
      {kOpen, kFinishingSends},               // close
      {kFinishingSends, kFinishingReceives},  // no send or collective is left; the peers are told
      {kFinishingReceives, kClosed},          // no plain receive is left either, or fail
      {kFinishingSends, kClosed},             // fail
      {kOpen, kFailed},                       // fail
      {kFailed, kClosed},                     // close
  };

  void take_packet(const uint8_t* datagram, size_t size, Time now);
  void loop_back(Time now);
  void run_collectives(Time now);
  std::optional<Time> last_move_of(uint64_t call) const;
  void hear_of_failure(const Frame& frame);
  void wind_down(Time now);
  void fail_on(const std::optional<Outcome>& trouble);

  StateMachine<kLife> state_;
  Time timeout_;
  Context context_;
  bool crowded_ = false;  // the outbox was full, so a stream may have held blocks back
  std::array<std::optional<Stream>, 2> streams_;  // one for each of the jobs
  Stream* latest_stream_ = nullptr;               // only this one can have blocks under way
  Assembler assembler_;
  std::optional<Outcome> failure_;
  std::optional<Outcome> next_failure_;  // a peer's, which spares the collective that is running
  std::shared_ptr<void> landing_permit_ = std::make_shared<char>();  // until a failure

  std::deque<std::pair<uint64_t, Collective>> queued_;  // with tickets; the first may be running
  std::optional<Execution> running_;
  uint64_t finished_ = 0;  // collectives, and so the number of the one that runs
  Time moved_{};           // when a collective last moved data here

  Transfers transfers_{context_};
  PersistentTransfers persistent_transfers_{context_};
  PersistentCollectives persistent_collectives_;

  Time check_at_ = kNever;  // when the detector must check again
  Wait closing_{};
};

}  // namespace wiresum
