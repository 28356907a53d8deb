// Persistent collectives. Each is a *series* of rounds with frames of its own, and a job of its own
// to the switches. So they run beside all other calls, and ranks may start them in any order.
#pragma once

#include <set>

#include "execution.hpp"
#include "roster.hpp"

namespace wiresum {

class Rounds {
 public:
  // `job` is the communicator's, where switches aggregate.
  Rounds(const Roster& roster, std::optional<Job> job, Mail& mail, Outbox& outbox,
         Counters& counters, Outcomes& outcomes);

  void submit(uint64_t ticket, const Round& round);

  // Takes a frame of kRollCall or kPresent.
  void receive(const Frame& frame);

  // The stream of the series that a datagram belongs to, or null.
  Stream* stream_for(const uint8_t* datagram, size_t size);

  void advance(Time now);
  Time deadline() const;

  // Why a round cannot end. `awaited` gives the time since which a ticket has been, or kNever.
  template <typename Awaited>
  std::optional<Outcome> watch(Time now, Awaited awaited) {
    watch_at_ = kNever;
    for (Progress* progress : running_) {
      if (auto trouble = watch(*progress, awaited(progress->ticket), now)) return trouble;
    }
    return {};
  }

  void fail(const Outcome& outcome);

  // Tells every rank which rounds this one has finished.
  void take_leave();

  bool running() const { return !running_.empty(); }

  // Whether this leaving rank may hold a result that is still missing here.
  bool needs(int rank) const;

 private:
  struct Progress {
    std::shared_ptr<const Series> series;
    std::optional<Stream> stream;
    uint64_t rounds = 0;  // started here

    // Of the latest round:
    std::optional<Execution> execution;
    uint64_t ticket = 0;
    Time moved = kNever;
    bool roll_called = false;
    std::set<int> present;
    std::set<int> finished;  // and are leaving

    uint64_t call() const { return call_in_series(series->key, rounds); }
  };

  std::optional<Outcome> watch(Progress& progress, Time awaited, Time now);
  void tell_all(FrameKind kind, uint64_t call, uint64_t index);
  void forget_dropped();

  const Roster& roster_;
  std::optional<Job> job_;
  Mail& mail_;
  Outbox& outbox_;
  Counters& counters_;
  Outcomes& outcomes_;
  std::map<uint64_t, Progress> series_;  // by key
  std::list<Progress*> running_;
  Time now_{};
  Time watch_at_ = kNever;
};

}  // namespace wiresum
