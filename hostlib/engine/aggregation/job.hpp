// What the ranks agreed on for summing in the network: in switches, or at reducers.
#pragma once

#include <array>
#include <memory>

#include "packet.hpp"
#include "pieces.hpp"

namespace wiresum {

// The bounds of flow control, in blocks. wiresum/_planning/windows.py derives them.
struct Flow {
  uint16_t batch = 1;            // blocks in a row that have one leader, and leave together
  uint16_t batch_datagrams = 1;  // that may cross the kernel as one
  int least_window = 0;
  int first_window = 0;
  int most_window = 0;      // unless the way turns out to be longer than the switches said
  int filling_window = 0;   // enough for the link's rate, if no block had to wait
  int buffered_window = 0;  // the most that the sockets hold

  // A host sends block k only when it has every result up to k - horizon. That bounds memory, and
  // tells a leader when it may forget a result.
  uint64_t horizon = 0;

  Time block_time{};      // in which the host's link sends one
  Time target{};          // the round trip that the window aims for
  Time least_patience{};  // for a block that is overtaken, where some ways are always slower
  Time flush_timeout{};   // the longest that a leaf, and the NIC's other rails, hold a block
};

struct Job {
  uint32_t id = 0;
  int rank = 0;  // here a rank is a host: each takes part through one of its processes
  std::shared_ptr<const Roster> roster;
  std::vector<uint32_t> addresses;  // of each rank
  size_t words = 0;                 // in a full block
  Flow flow;
  std::vector<int> leaders;  // the ranks, in the order of their turns

  // A job that sums in switches has these.
  std::vector<uint32_t> leaves;    // the address of each rank's switch
  std::vector<uint64_t> expected;  // the header's counts, towards each leader
  uint8_t first_tree = kNoUplink;  // where the trees are static
  bool needs_census = false;       // the fabric has no tiers, so `expected` is not enough

  // One that sums at reducers has these.
  uint16_t longest_datagram = 0xffff;                   // a longer block travels in pieces
  std::vector<uint16_t> ports;                          // of each rank
  std::vector<std::pair<uint32_t, uint16_t>> reducers;  // each an address and a port
  std::vector<double> reducer_weights;  // the rate of each one's link, over that of a host's
  uint64_t absent_reducers = 0;         // a bit for each that did not answer at `init`

  Destination at(uint32_t address, uint16_t port) const {
    return {address, port, flow.batch_datagrams, longest_datagram};
  }
  Destination host(int other) const {
    return at(addresses[other], ports.empty() ? 0 : ports[other]);
  }
  Destination reducer(size_t index) const {
    return at(reducers[index].first, reducers[index].second);
  }
  Destination own_leaf() const { return at(leaves[rank], 0); }

  // Switches share a /16. So even a damaged id cannot send a packet out of the fabric.
  Destination switch_with(uint16_t number) const {
    return at((leaves[rank] & 0xffff0000U) | number, 0);
  }

  int size() const { return static_cast<int>(addresses.size()); }
  uint32_t magic() const { return reducers.empty() ? kSwitchMagic : kReducerMagic; }

  // Another job of the same hosts.
  Job further(uint64_t distance) const {
    Job other = *this;
    other.id += distance;
    return other;
  }

  // A packet of this host's alone, not yet sealed.
  Packet packet(Kind kind, uint64_t sequence, uint8_t shape) const {
    Header header;
    header.magic = magic();
    header.kind = kind;
    header.shape = shape;
    header.count = 1;
    header.job = id;
    header.sequence = uint32_t(sequence);
    header.contributors = roster->mark(rank);
    return Packet(header);
  }

  // It has no words. Its mark tells who asks.
  Bytes question(Kind kind, uint64_t sequence, uint8_t uplink, uint64_t calm = 0) const {
    Packet asking = packet(kind, sequence, 0);
    asking.header().uplink = uplink;
    asking.header().ports = calm;
    asking.seal(*roster);
    return std::move(asking).bytes();
  }
};

// A communicator's: the one in switches, and the one at reducers. A schedule's `at_reducers` picks.
using Jobs = std::array<std::optional<Job>, 2>;

}  // namespace wiresum
