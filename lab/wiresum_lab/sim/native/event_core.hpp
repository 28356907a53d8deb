// All that the simulator takes from ns-3. Its licence is the GPL, so no package of ours is linked
// to it: ns3.cpp alone is, and is compiled on the user's machine.
#pragma once

#include <chrono>
#include <functional>

namespace sim {

class EventCore {
 public:
  using Time = std::chrono::nanoseconds;
  using Action = std::function<void()>;
  using Sender = std::function<void(size_t bytes, uint64_t bits_per_second)>;

  virtual ~EventCore() = default;

  // Events at the same time run in the order in which they were scheduled.
  virtual void schedule(Time when, Action action) = 0;

  // Runs events until one calls `stop`. It calls `poll` now and then, which may throw.
  virtual void run(Action poll) = 0;
  virtual void stop() = 0;

  // A pair of ns-3's own devices. They call `arrive` for each packet sent, in order.
  virtual Sender point_to_point(Time delay, Action arrive) = 0;

  Time now{};
};

// The symbol that ns3.cpp exports. ns-3's state is global, so only one core may exist at a time.
using EventCoreFactory = EventCore* (*)();
constexpr const char* kEventCoreFactory = "wiresum_event_core";

}  // namespace sim
