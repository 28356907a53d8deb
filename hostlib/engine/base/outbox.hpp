// What the protocol and the transports share: datagrams to send, and counts of what has passed.
#pragma once

#include <deque>

#include "bytes.hpp"

namespace wiresum {

struct Destination {
  uint32_t address;           // IPv4, in the host's byte order
  uint16_t port = 0;          // zero for the sender's own, which all ranks share where switches sum
  uint16_t batch = 1;         // the most datagrams that may go there as one
  uint16_t longest = 0xffff;  // datagram that fits the way there
};

struct Datagram {
  Destination to;
  Bytes bytes;
  bool yields = false;  // to any that does not
};

using Outbox = std::deque<Datagram>;

// New blocks yield to results and repairs, since every host is waiting for those.
inline void enqueue(Outbox& outbox, Datagram datagram) {
  auto place = outbox.end();
  while (!datagram.yields && place != outbox.begin() && std::prev(place)->yields) --place;
  outbox.insert(place, std::move(datagram));
}

struct Counters {
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
  uint64_t bytes_shared = 0;  // sent through shared memory
  uint64_t blocks = 0;        // results received
  uint64_t requests = 0;      // sent as a leader, to hosts whose contribution was missing
  uint64_t queries = 0;       // sent to leaders, for a missing result
  uint64_t repairs = 0;       // contributions and results sent again
  uint64_t collisions = 0;    // contributions that came by bypass
  uint64_t restorations = 0;
  uint64_t discarded = 0;  // damaged, stray, stale or repeated datagrams
};

}  // namespace wiresum
