// Drives a core with sockets, on a thread of its own that never takes the GIL.
//
// All work is done in *turns*: take new calls, read, advance the core, write, and hand out
// outcomes. Waking another thread costs as much as a short call. So a caller takes the first turn
// of a short call itself, and one that waits takes turns in the thread's place. Whoever holds
// `driving_` owns the core and the sockets. An outcome is handed out only once the engine is done
// with its tensors.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "copy_thread.hpp"
#include "core.hpp"
#include "datagrams.hpp"
#include "mapping.hpp"
#include "pending_calls.hpp"
#include "poller.hpp"
#include "unfinished_calls.hpp"

namespace wiresum {

class Engine {
 public:
  // While one exists, the thread is not woken. Its holder must soon wait for a call, or let go.
  class Takeover {
   public:
    explicit Takeover(Engine& engine);
    Takeover(const Takeover&) = delete;
    Takeover& operator=(const Takeover&) = delete;
    ~Takeover();

   private:
    Engine& engine_;
  };

  // Takes over the descriptors: a link to each rank but this one, and the UDP socket and the
  // arena's file, either of which may be -1.
  Engine(int rank, const std::vector<Link>& links, int datagrams, Time timeout, const Jobs& jobs,
         int arena);
  ~Engine();  // NOLINT(bugprone-exception-escape): see its definition

  // From now on it keeps a record of its calls, and perhaps a trace, as Recorder::open has it.
  void record_in(int record, int trace, int process);
  int trace_error() const { return recorder_.trace_error(); }

  // The tensors' memory must stay until the calls have finished. With `ready`, it is not touched
  // before that is reached. Plain collectives must become ready in the same order on every rank.
  void submit(Batch batch, const std::optional<Threshold>& ready);

  // Submits a call, and waits up to `timeout` for it. Returns true if it has succeeded, and then
  // there is no outcome to take.
  bool run(uint64_t ticket, Call call, Time timeout);

  // Of the calls that are submitted from now on.
  void set_timeout(Time timeout);
  Time timeout();

  // The same for the calling thread alone, until it gives none.
  void override_timeout(std::optional<Time> timeout);

  // Waits up to `timeout` for a call to finish, and returns whether it has. A caller that waits
  // in slices gives the time that it has `waited` before, which counts towards the call's own.
  bool wait(uint64_t ticket, Time timeout, Time waited);

  // Hands over the outcomes that are new since the last time.
  Outcomes take_outcomes();

  // A queue's ticket. Its outcome is not among those, but is kept until it is asked for. Its call
  // ends as soon as its buffers are free, since a queue waits for delivery just once, with a Flush.
  uint64_t new_ticket() { return next_ticket_++; }
  Outcome take_outcome(uint64_t ticket);

  // Ends the communicator with the outcome that every unfinished and later call will have.
  void fail(Outcome failure);

  Outcome loss_of_this_rank(std::string why) const {
    return {Status::kPeerLost, {rank_}, {std::move(why)}};
  }

  // Starts to close, once the calls have finished. Then it holds no thread and no descriptor.
  void close();
  bool wait_closed(Time timeout);

  // Makes the process's exit wait until this closing engine has closed. With a status other than
  // zero, which no code in the interpreter gets to see, it fails first. It must never be freed.
  void decide_at_exit(Outcome failure);

  // What the latest turn left.
  struct Snapshot {
    Counters counters;
    int window = 0;
    Time active{};  // as the failure detector has it
  };
  Snapshot snapshot();

 private:
  enum State : uint8_t { kOpen, kClosing, kFlushing, kClosed };
  static constexpr Transition<State> kLife[] = {
      {kOpen, kClosing},      // close
      {kClosing, kFlushing},  // the core has closed
      {kFlushing, kClosed},   // the last frames are delivered, or a failure has ended that wait
  };

  void serve();
  void admit(uint64_t ticket, Call& call);
  void take_turn_or_wake(bool spins);
  void drive(uint64_t ticket, Time until);
  bool finished(uint64_t ticket);
  bool may_hang_up();
  void shut_down();

  // Whoever calls these holds `driving_`.
  void turn(const std::vector<size_t>& readable, bool spins = true);
  bool goes_on(Time lasted, bool spins);
  void take_calls();
  void collect_copies();
  bool receive(size_t source);
  void send();
  void publish();
  void flush_last_frames();

  // And this `mutex_` too.
  void start(Batch& batch, Time now);

  std::atomic<uint64_t> next_ticket_ = UnfinishedCalls::kFirstQueueTicket;

  const int rank_;
  std::mutex driving_;
  Mapping arena_;
  const bool has_arena_ = arena_.data() != nullptr;
  Spinner spinner_;
  Core core_;
  Recorder recorder_{core_};
  std::deque<Connection> connections_;
  Deliveries deliveries_{connections_};
  DatagramSocket datagrams_;
  std::unique_ptr<Poller> poller_;  // its sources are the connections, and then the datagrams
  std::function<void()> wake_;      // wakes whoever drives; any thread may call it at any time
  std::unique_ptr<CopyThread> copier_ = std::make_unique<CopyThread>(wake_);
  Bytes buffer_;
  std::set<size_t> unread_;  // sources that may have more to read
  std::set<size_t> busy_;    // connections that were read in this turn, or have frames to send
  Time flushing_since_{};
  std::optional<Time> linger_until_;  // once it is flushing and has failed

  std::mutex mutex_;  // for all below; never held while taking `driving_`
  std::condition_variable changed_;
  Time timeout_;
  std::map<std::thread::id, Time> overrides_;
  Batch submitted_;
  PendingCalls pending_;
  UnfinishedCalls unfinished_{core_, deliveries_, recorder_};
  Snapshot snapshot_;
  bool caller_drives_ = false;
  int takeovers_ = 0;
  StateMachine<kLife> state_;
  std::optional<Outcome> failure_;  // for the next turn to give to the core

  pid_t process_ = getpid();
  std::thread thread_;
};

}  // namespace wiresum
