// Each call from its submission until its outcome is handed out. That can be later than the core's
// outcome: a GPU may still copy its tensors, or what it sent may still need this process.
//
// The engine's mutex guards all of it. Whoever changes a call after its start also drives the core.
#pragma once

#include "core.hpp"
#include "deliveries.hpp"
#include "device_memory.hpp"
#include "recorder.hpp"

namespace wiresum {

class UnfinishedCalls {
 public:
  // From here on, tickets are those of queues. Their outcomes are kept until they are asked for.
  static constexpr uint64_t kFirstQueueTicket = uint64_t{1} << 63;

  UnfinishedCalls(Core& core, Deliveries& deliveries, Recorder& recorder)
      : core_(core), deliveries_(deliveries), recorder_(recorder) {}

  void add(uint64_t ticket, const Call& call, Time timeout);
  void start(uint64_t ticket) { calls_.at(ticket).state.move_to(kRunning); }

  bool has(uint64_t ticket) const { return calls_.count(ticket) != 0; }
  bool is_delivering(uint64_t ticket) const { return calls_.at(ticket).state == kDelivering; }
  bool any_copying() const { return !copying_.empty(); }
  bool any_delivering() const { return !held_.empty(); }

  // Has the next `advance` check that the call, awaited since then, can still finish.
  void note_wait(uint64_t ticket, Time since) { awaited_.emplace_back(ticket, since); }

  // Takes the core's outcomes, and moves every call on. Returns whether any has finished.
  bool advance();

  // For closing: a call that ends when all that was sent has been delivered.
  void begin_last_delivery(Time timeout);
  void watch_last_delivery(Time since) { watch(kLastFrames, since); }

  void end_all(const Outcome& outcome);

  // The new outcomes of plain calls, and one of a queue's.
  Outcomes& outcomes() { return outcomes_; }
  Outcome take_kept(uint64_t ticket) { return std::move(kept_.extract(ticket).mapped()); }

 private:
  // A call can finish in any of these. Core and Execution tell what kRunning holds.
  enum CallState : uint8_t { kPending, kRunning, kCopying, kDelivering };
  static constexpr Transition<CallState> kCallLife[] = {
      {kPending, kRunning},     // its buffers are ready, and a turn gives it to the core
      {kRunning, kCopying},     // it has its outcome, but a GPU still copies its tensors
      {kRunning, kDelivering},  // it has its outcome, but what it sent still needs this process
      {kCopying, kDelivering},  // likewise
  };

  struct Unfinished {
    Peers peers;
    Time timeout;
    bool delivers;  // it may have to pass through kDelivering
    size_t slack;   // the bytes for each peer that may still be unacknowledged when it ends
    std::vector<std::shared_ptr<DeviceMemory>> on_device = {};
    StateMachine<kCallLife> state{};
  };

  static constexpr uint64_t kLastFrames = ~uint64_t{0};

  bool still_copies(uint64_t ticket, Outcome& outcome);
  void hold(uint64_t ticket, Outcome outcome);
  void release();
  void watch(uint64_t ticket, Time since);
  void conclude(uint64_t ticket, Outcome outcome);

  Core& core_;
  Deliveries& deliveries_;
  Recorder& recorder_;
  std::map<uint64_t, Unfinished> calls_;
  Outcomes copying_;                                // of the calls in kCopying
  std::map<uint64_t, Outcome> held_;                // of the calls in kDelivering
  std::vector<std::pair<uint64_t, Time>> awaited_;  // and since when
  Outcomes outcomes_;
  std::map<uint64_t, Outcome> kept_;
};

}  // namespace wiresum
