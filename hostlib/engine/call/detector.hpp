// The failure detector: the one place that decides that a call of any kind can never end.
//
// A call is *lost* when it needs more from a rank that has departed, by closing or by dying. A
// departure alone proves nothing, since a rank may end as soon as its own call has returned.
//
// A call *times out* when, for a whole timeout, neither it nor a rank that it waits for has moved
// data. To learn that, a rank whose call is quiet sends *liveness probes*, which engines answer
// while their interpreters are busy too. A rank that has made the call tells when it last moved.
// One that has not tells when anything last moved, there or on a rank that it waits for in turn.
// Each also tells which call it made last, so that a timeout can say where the missing ranks are.
//
// The detector has no timers. Whoever waits for a call asks it again and again, so a call that
// nobody waits for never times out.
#pragma once

#include <functional>

#include "mailbox.hpp"
#include "summary.hpp"

namespace wiresum {

// In a probe, in place of a collective's number: it asks about sends and receives.
constexpr uint64_t kPointToPoint = (uint64_t{1} << 63) - 1;

// Since when a call has been waited for, and how long it may go without progress.
struct Wait {
  Time since;
  Time timeout;
};

// A collective that is under way here, plain or persistent.
struct Running {
  uint64_t call;  // its number in frames
  Time began;
  Time moved;
  bool all_began;                         // its opening round has shown that every rank is in it
  std::function<bool(int)> needs;         // whether it is stuck until that rank sends more
  std::function<bool(int)> surely_needs;  // and nothing from a third rank could change that
};

// Why a rank gives up on a call that still waits for the work before it on a GPU.
std::string late_stream(Time timeout);

// A queue's wait for a trigger. Whoever is to raise that may itself be waiting for a call, so it
// times out only if neither the trigger nor any data moves.
class TriggerWatch {
 public:
  TriggerWatch(uint64_t wanted, uint64_t value, Time now)
      : wanted_(wanted), seen_(value), moved_(now) {}

  // `active` is Detector::active.
  std::optional<Outcome> check(uint64_t value, Time active, Time timeout, Time now);

 private:
  uint64_t wanted_;
  uint64_t seen_;
  Time moved_;
};

class Detector {
 public:
  Detector(int rank, int size, Mailbox& mailbox) : rank_(rank), peers_(size), mailbox_(mailbox) {}

  // What this rank sees happen.
  void moved(Time now) { active_ = now; }
  void moved_with(int peer, Time now) { peers_.at(peer).moved = active_ = now; }
  void leaving(int peer, Time now);
  void disconnected(int peer, Time now);

  // Numbers the call, and returns its summary. Null for what is no call of the program's.
  const CallSummary* made(const Call& call);

  // This plain collective has succeeded, so every rank has made it.
  void all_made(uint64_t call, const std::string& digest, Time now);

  // When data last moved here, or on a rank that this one waited for.
  Time active() const { return active_; }

  // `moved` is when the probe's call last moved here, or nothing if this rank has not made it.
  void answer(const Frame& probe, std::optional<Time> moved, Time now);
  void take_answer(const Frame& frame, Time now);

  // Why a send to this rank, or a receive from it, can never end.
  std::optional<Outcome> obstacle(int peer, bool sending) const;

  // Each gives the reason why the call can never end, if there is one by now.
  std::optional<Outcome> check(const Running& collective, Wait wait, Time now);
  std::optional<Outcome> check(int peer, bool sending, Wait wait, Time now);

  // The ranks that did not say, when last asked, that they have made this collective.
  std::vector<int> absent_from(uint64_t call) const;

  // When the call that was checked last should be checked again, at the latest.
  Time next_check() const { return next_check_; }

  // The collective has ended.
  void forget(uint64_t call) { probings_.erase({call, kAnyRank}); }

 private:
  enum Presence : uint8_t {
    kHere,
    kLeaving,  // it has closed: it sends no more, but may still receive
    kLeft,     // it has closed, and its connection has ended
    kDead,     // its connection has ended without that
  };

  struct Peer {
    Presence presence = kHere;
    Time moved{};             // a send or a receive, with this rank or by its own account
    Time answered{};          // the latest probe that it answered, about any call
    std::string latest_call;  // as that answer told it
  };

  // The probes about one call, and what their answers told. All times are on this rank's clock.
  struct Probing {
    Time sent{};                  // the latest probe
    Time sent_before{};           // the one before
    Time progress{};              // the latest move that any answer told of
    Time absence{};               // the latest probe that a rank without the call answered
    std::map<int, Time> present;  // the latest that each rank with the call answered
  };

  using Subject = std::pair<uint64_t, int>;  // a call, and the rank that it waits for or kAnyRank

  Outcome loss_of(int peer) const;
  std::optional<int> first_dead() const;  // of those that departed without closing
  std::optional<Outcome> check_silence(Subject subject, Wait wait, Time now);
  std::vector<int> not_present_since(Subject subject, const Probing& probing, Time since) const;
  std::string whereabouts(int peer, Time lately) const;
  void probe(Subject subject, Time now);
  std::vector<int> ranks_of(Subject subject) const;

  int rank_;
  std::vector<Peer> peers_;
  std::map<int, Time> departed_;  // all who are not kHere, and since when
  std::map<Subject, Probing> probings_;
  Mailbox& mailbox_;
  Time active_{};
  Time next_check_ = kNever;

  CallSummary latest_;        // of this rank's calls
  uint64_t collectives_ = 0;  // the plain ones that it has made
  uint64_t other_calls_ = 0;
  CallSummary made_by_all_;  // only its number and its digest
  Time made_by_all_at_{};
};

}  // namespace wiresum
