// Cables that can misbehave. Each joins two interfaces, and a thread carries its frames across.
// It stands in for netem, which not every kernel has.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "impairments.hpp"
#include "interface.hpp"

namespace cables {

class Cables {
 public:
  Cables(const std::vector<std::pair<std::string, std::string>>& pairs, int send_buffer,
         uint64_t seed);
  ~Cables();

  // The effect meets the frames that come in at the interfaces `entries`. Returns a handle for
  // `lift`, which returns how many frames the effect touched.
  int apply(const Effect& effect, const std::vector<std::string>& entries);
  uint64_t lift(int handle);

  // For each end, the frames so far that came in and found no room, in its ring or to be delayed.
  std::map<std::string, uint64_t> overruns();

 private:
  using Clock = std::chrono::steady_clock;

  using Frame = std::vector<uint8_t>;

  // Frames that come in at end i leave at end i ^ 1.
  struct End {
    End(const std::string& interface_name, int send_buffer)
        : name(interface_name), interface(interface_name, send_buffer, false) {}
    std::string name;
    softswitch::Interface interface;
    Effects effects;
    std::vector<Frame> leaving;
    std::atomic<uint64_t> overruns = 0;
  };

  struct Held {
    size_t exit;
    Frame frame;
  };

  void run();
  void carry(size_t entry, Frame frame, Clock::time_point came);
  void release_due();
  void flush(End& end);

  std::deque<End> ends_;
  std::multimap<Clock::time_point, Held> held_;
  std::vector<Frame> spare_;  // kept for their memory
  Random random_;

  std::mutex mutex_;  // guards each end's effects, and these two
  std::map<int, Effect> effects_;
  int handles_ = 0;

  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace cables
