// Drives a core with sockets, on a thread of its own that never takes the GIL.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "core.hpp"
#include "datagrams.hpp"
#include "deliveries.hpp"
#include "pending_calls.hpp"
#include "poller.hpp"

namespace wiresum {

// Waking another thread costs as much as a short call. So a caller starts a short call itself, and
// one that waits drives the core in the thread's place.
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

  // Takes over the descriptors: a link to each rank but this one, and the UDP socket or -1.
  Engine(int rank, const std::vector<Link>& links, int datagrams, Time timeout,
         std::optional<Job> job);
  ~Engine();

  // The tensors' memory must stay until the calls have finished. With a threshold, they are
  // deferred until it is reached.
  void submit(Batch batch, const std::optional<Threshold>& after);

  // Of the calls that are submitted from now on.
  void set_timeout(Time timeout);
  Time timeout();

  // Waits up to `timeout` for a call to finish, and returns whether it has. A caller that waits
  // in slices gives the time that it has `waited` before, which counts towards the timeout.
  bool wait(uint64_t ticket, Time timeout, Time waited);

  // Hands over the outcomes that are new since the last time.
  Outcomes take_outcomes();

  // A ticket whose outcome is not among those, but is kept until it is asked for. It is a queue's,
  // whose calls end as soon as their buffers are free, until it submits a Flush.
  uint64_t new_ticket() { return next_ticket_++; }
  Outcome take_outcome(uint64_t ticket);

  // Ends the communicator with the outcome that every unfinished and later call will have.
  void fail(Outcome failure);

  // Starts to close, once the calls have finished. Then it holds no thread and no descriptor.
  void close();
  bool wait_closed(Time timeout);

  // What the latest turn left.
  struct Snapshot {
    Counters counters;
    int window = 0;
    Time active{};  // as the failure detector has it
  };
  Snapshot snapshot();

 private:
  struct Unfinished {
    Peers peers;
    Time timeout;
    bool delivers;      // it is over only once what it sent has been delivered
    bool held = false;  // that is all that is left
  };

  void run();
  void drive(uint64_t ticket, Time until);
  bool finished(uint64_t ticket);
  bool may_hang_up() const;
  void shut_down();

  // Whoever calls these holds `driving_`.
  void turn(const std::vector<size_t>& readable);
  void take_orders();
  void receive(size_t source);
  void send();
  void publish();
  void take_leave();

  // And these `mutex_` too.
  void hold(uint64_t ticket, Outcome outcome, int peer, size_t slack);
  void release();
  void watch(uint64_t ticket, Time since);
  void conclude(uint64_t ticket, Outcome outcome);

  static constexpr uint64_t kFirstOwnTicket = uint64_t{1} << 63;
  static constexpr uint64_t kFarewell = ~uint64_t{0};  // is held for the last frames
  std::atomic<uint64_t> next_ticket_ = kFirstOwnTicket;

  std::mutex driving_;
  Core core_;
  std::deque<Connection> connections_;
  Deliveries deliveries_{connections_};
  std::map<uint64_t, Outcome> held_;
  DatagramSocket datagrams_;
  std::unique_ptr<Poller> poller_;  // its sources are the connections, and then the datagrams
  std::function<void()> wake_;      // wakes whoever drives; any thread may call it at any time
  Bytes buffer_;
  std::set<size_t> busy_;  // connections that were read in this turn, or have frames to send
  Time leaving_ = kNever;  // since when only the last frames are left
  Time hang_up_at_ = kNever;

  std::mutex mutex_;  // for all below; never held while taking `driving_`
  std::condition_variable changed_;
  Time timeout_;
  Batch submitted_;
  PendingCalls pending_;
  std::vector<std::pair<uint64_t, Time>> awaited_;  // and since when
  std::map<uint64_t, Unfinished> unfinished_;
  Outcomes outcomes_;
  std::map<uint64_t, Outcome> kept_outcomes_;
  Snapshot snapshot_;
  bool caller_drives_ = false;
  int takeovers_ = 0;
  bool closing_ = false;
  std::optional<Outcome> failure_;
  bool closed_ = false;

  pid_t process_ = getpid();
  std::thread thread_;
};

}  // namespace wiresum
