// Holds a finished call back until what it sent no longer needs this process, which may end as soon
// as the call returns.
//
// Bytes in shared memory are safe. Bytes in a TCP socket are safe once the peer has acknowledged
// them: the kernel goes on sending for a process that has ended, but throws everything away if the
// peer then sends so much as a probe.
#pragma once

#include <map>
#include <set>
#include <utility>

#include "connection.hpp"

namespace wiresum {

class Deliveries {
 public:
  explicit Deliveries(const std::deque<Connection>& connections) : connections_(connections) {}

  void sent_to(int peer) { doubtful_.insert(peer); }

  // Holds a ticket until the peer, or every one for kAnyRank, has all frames so far. The kernel
  // may still have `slack` bytes of them. Returns the peers that should acknowledge at once.
  std::vector<int> hold(uint64_t ticket, int peer, size_t slack);

  // Sees how far a connection has come. Returns whether that is further than the last time.
  bool check(int peer);

  // A peer that a ticket is held for, if it is held.
  std::optional<int> awaited_peer(uint64_t ticket) const;

  // Hands over the tickets that are no longer held.
  std::vector<uint64_t> take_released() { return std::exchange(released_, {}); }

 private:
  struct Mark {
    uint64_t ticket;
    uint64_t bytes;  // into the connection's stream
    size_t slack;
  };

  struct Line {
    std::deque<Mark> marks;
    uint64_t acknowledged = 0;
    uint64_t asked = 0;  // an acknowledgement of so many bytes was asked for
  };

  const std::deque<Connection>& connections_;
  std::set<int> doubtful_;                  // peers that may lack something
  std::map<int, Line> lines_;               // of the peers that tickets are held for
  std::map<uint64_t, std::set<int>> held_;  // the peers of each such ticket
  std::vector<uint64_t> released_;
};

}  // namespace wiresum
