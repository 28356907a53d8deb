// What a rank knows of the others: who is leaving, and who is gone.
#pragma once

#include "call.hpp"

namespace wiresum {

class Roster {
 public:
  struct Peer {
    bool present = false;           // it answered the last roll call
    std::optional<uint64_t> calls;  // how many collectives it made, once it is leaving
    bool released = false;          // it was told that it may leave
    bool releases = false;          // it said that this rank may
    Time disconnected = kNever;
  };

  Roster(int rank, int size, Time timeout);

  int rank() const { return rank_; }
  int size() const { return int(peers_.size()); }
  Peer& operator[](int rank) { return peers_.at(rank); }
  const Peer& operator[](int rank) const { return peers_.at(rank); }

  // How long a call may go without progress: at all, and before the roll is called.
  Time timeout() const { return timeout_; }
  Time roll_call_after() const;

  // When a collective that last moved at `progressed` gives up on this rank's connection.
  Time lost_at(int rank, Time progressed) const;
  Outcome loss_of(int rank) const;

  // Why a transfer with this rank can never end.
  std::optional<Outcome> obstacle(int rank, bool sending) const;

  bool all_release() const;

 private:
  int rank_;
  Time timeout_;
  std::vector<Peer> peers_;
};

}  // namespace wiresum
