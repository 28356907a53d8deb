// A reducer, without I/O. To a job's hosts it is like a switch that all of them are plugged into.
//
// It adds a block's contributions in a slot, and sends the sum to the block's leader once all but
// the leader's are in. It copies the leader's result to the other hosts. It has no timers and
// repeats nothing, since the hosts repair whatever it loses or forgets. It heeds only *members*,
// the hosts that its driver has admitted, and sends to nobody else.
#pragma once

#include <bitset>
#include <list>
#include <map>

#include "packet.hpp"
#include "pieces.hpp"

namespace wiresum {

class Reducer {
 public:
  struct Counts {
    uint64_t contributions = 0;
    uint64_t sums = 0;     // sent to leaders
    uint64_t results = 0;  // copied to the other hosts
    uint64_t strays = 0;   // datagrams of no member
    uint64_t damaged =
        0;  // those of a member that failed their check, lacked a piece or made no sense
    uint64_t duplicates = 0;
    uint64_t evictions = 0;  // slots given up unfinished
  };

  // The slots take at most `memory` bytes.
  explicit Reducer(size_t memory) : memory_(memory) {}

  // Throws std::invalid_argument if the host does not fit the job's other members.
  void admit(Destination host, uint64_t job, int rank, int hosts);
  void dismiss(Destination host);

  void receive(Destination sender, const uint8_t* data, size_t size, Time now, Outbox& outbox);

  Counts counts() const;
  size_t jobs() const { return jobs_.size(); }
  size_t slot_bytes() const { return used_; }

 private:
  struct Members {
    Roster roster;
    std::map<int, Destination> by_rank = {};
  };

  struct Member {
    uint64_t job;
    int rank;
  };

  // The members' job, and then the block's id. A persistent sum has another job in the latter.
  using Key = std::tuple<uint64_t, uint64_t, uint64_t>;

  struct Slot {
    Key key;
    Packet sum;
    Time born;
    std::bitset<1024> senders{};
  };

  void take(const Member& member, const uint8_t* data, size_t size, Time now, Outbox& outbox);
  void add(const Member& member, const Members& job, Packet contribution, Time now, Outbox& outbox);
  void make_room(size_t bytes, Time now);
  Packet release(std::list<Slot>::iterator slot);

  size_t memory_;
  size_t used_ = 0;
  Counts counts_;
  Assembler assembler_;
  std::map<uint64_t, Members> jobs_;
  std::map<std::pair<uint32_t, uint16_t>, Member> members_;  // by address and port
  std::list<Slot> slots_;                                    // oldest first
  std::map<Key, std::list<Slot>::iterator> slot_of_;
};

}  // namespace wiresum
