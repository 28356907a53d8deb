// Persistent collectives. Each has a key, which gives it frames of its own and a job of its own in
// the switches. So they run beside all other calls, and ranks may start them in any order. Each
// start is an Execution. None ends before all ranks have begun it, so they are at most one apart.
//
// Thousands may be under way, so a start is advanced only once something has happened to it: a
// message, a deadline, or room in the outbox.
#pragma once

#include <set>

#include "execution.hpp"

namespace wiresum {

class PersistentCollectives {
 public:
  PersistentCollectives(Context& context, Jobs jobs) : context_(context), jobs_(std::move(jobs)) {}

  void submit(uint64_t ticket, const CollectiveStart& start, Time now);

  // A frame has come for the request with this key.
  void wake(uint64_t key);

  uint8_t* landing_for(int peer, const FrameHeader& header);

  // Returns whether the datagram belongs to a request.
  bool receive(const uint8_t* datagram, size_t size, Time now);

  void advance(Time now);
  Time deadline() const { return alarms_.empty() ? kNever : alarms_.begin()->first; }

  // Lets go of every tensor, after a failure.
  void abandon();

  // For the failure detector: a request's start, if one is under way; and when a start last moved
  // here, if this rank has made it.
  std::optional<Running> running(uint64_t key) const;
  std::optional<Time> last_move_of(uint64_t call) const;

  // Null unless a start of this request is under way.
  const Execution* execution_of(uint64_t key) const;

 private:
  struct Progress {
    std::shared_ptr<const PersistentCollective> request;
    std::optional<Stream> stream;
    uint64_t starts = 0;  // started here

    // Of the latest start:
    std::optional<Execution> execution;  // while it is under way
    uint64_t ticket = 0;
    Time moved{};
    Time alarm = kNever;

    uint64_t call() const { return call_of_start(request->key, starts); }
  };

  void advance(uint64_t key, Time now);
  void set_alarm(Progress& progress, Time deadline);
  void forget_dropped();

  Context& context_;
  Jobs jobs_;
  std::map<uint64_t, Progress> requests_;  // by key, as all below
  std::set<uint64_t> awake_;
  std::set<uint64_t> held_back_;  // by a full outbox
  std::set<std::pair<Time, uint64_t>> alarms_;
  uint64_t last_served_ = 0;  // of those held back, which take turns
  size_t forget_at_ = 0;      // so many requests
};

}  // namespace wiresum
