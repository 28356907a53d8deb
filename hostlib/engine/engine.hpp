// Drives a core with sockets, on a thread of its own that never takes the GIL.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "core.hpp"
#include "sockets.hpp"

namespace wiresum {

class Engine {
 public:
  // Takes over the descriptors: a connection to each rank but this one, and -1 where there is none.
  Engine(int rank, const std::vector<int>& connections, int datagrams, Time timeout,
         std::optional<Job> job);
  ~Engine();

  // Returns the call's number. The tensor's memory must stay until the call has finished.
  uint64_t submit(Call call);

  // Waits up to `patience` for a call to finish, and returns whether it has.
  bool wait(uint64_t call, Time patience);

  // Hands over the outcomes that are new since the last time, in the order of their calls.
  std::vector<Outcome> take_outcomes();

  // Starts to close: in order, or at once with the outcome that every unfinished call will have.
  void close(std::optional<Outcome> abort);
  bool wait_closed(Time patience);

  std::pair<Counters, int> counters_and_window();

 private:
  void run();
  void take_orders();
  void receive();
  void send();
  void publish();
  void sleep(Time until);
  void wake() const;

  // The engine's thread alone touches these.
  Core core_;
  std::vector<Connection> connections_;
  DatagramSocket datagrams_;
  std::vector<pollfd> polled_;

  Descriptor doorbell_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Call> submitted_;
  uint64_t calls_ = 0;
  uint64_t finished_ = 0;
  std::vector<Outcome> outcomes_;
  Counters counters_;
  int window_ = 0;
  bool closing_ = false;
  std::optional<Outcome> abort_;
  bool closed_ = false;

  pid_t process_ = getpid();
  std::thread thread_;
};

}  // namespace wiresum
