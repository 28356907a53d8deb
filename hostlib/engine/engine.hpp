// Drives a core with sockets, on a thread of its own that never takes the GIL.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "connection.hpp"
#include "core.hpp"
#include "datagrams.hpp"
#include "poller.hpp"
#include "trigger.hpp"

namespace wiresum {

// Calls with their tickets, each of which is new. They start together.
using Batch = std::vector<std::pair<uint64_t, Call>>;

// Waking another thread costs as much as a short call. So a caller starts a short call itself, and
// one that waits drives the core in the thread's place.
class Engine {
 public:
  // While one exists, the thread is not woken. Its holder must soon wait for a call, or let go.
  class Relief {
   public:
    explicit Relief(Engine& engine);
    Relief(const Relief&) = delete;
    Relief& operator=(const Relief&) = delete;
    ~Relief();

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

  // Waits up to `patience` for a call to finish, and returns whether it has.
  bool wait(uint64_t ticket, Time patience);

  // Hands over the outcomes that are new since the last time.
  Outcomes take_outcomes();

  // A ticket whose outcome is not among those, but is kept until it is asked for.
  uint64_t new_ticket() { return next_ticket_++; }
  Outcome take_outcome(uint64_t ticket);

  // Starts to close: in order, or at once with the outcome that every unfinished call will have.
  void close(std::optional<Outcome> abort);
  bool wait_closed(Time patience);

  std::pair<Counters, int> counters_and_window();

 private:
  void run();
  void drive(uint64_t ticket, Time until);
  bool finished(uint64_t ticket);
  void shut_down();

  // Whoever calls these holds `driving_`.
  void turn(const std::vector<size_t>& readable);
  void take_orders();
  void receive(size_t source);
  void send();
  void publish();

  static constexpr uint64_t kFirstOwnTicket = uint64_t{1} << 63;
  std::atomic<uint64_t> next_ticket_ = kFirstOwnTicket;

  std::mutex driving_;
  Core core_;
  std::deque<Connection> connections_;
  DatagramSocket datagrams_;
  Poller poller_;  // its sources are the connections, and then the datagrams
  Bytes buffer_;
  std::set<size_t> busy_;  // connections that were read in this turn, or have frames to send

  std::mutex mutex_;  // for all below; never held while taking `driving_`
  std::condition_variable changed_;
  Batch submitted_;
  std::list<std::pair<Threshold, Batch>> deferred_;
  std::vector<uint64_t> awaited_;
  std::set<uint64_t> unfinished_;
  Outcomes outcomes_;
  std::map<uint64_t, Outcome> kept_outcomes_;
  Counters counters_;
  int window_ = 0;
  bool caller_drives_ = false;
  int reliefs_ = 0;
  bool closing_ = false;
  std::optional<Outcome> abort_;
  bool closed_ = false;

  pid_t process_ = getpid();
  std::thread thread_;
};

}  // namespace wiresum
