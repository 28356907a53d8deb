// A host as the leader of a block: it tallies partial sums and sends out the result.
#pragma once

#include <map>

#include "congestion_control.hpp"

namespace wiresum {

class Leader {
 public:
  Leader(const Job& job, const CongestionControl& congestion, Outbox& outbox, Counters& counters)
      : job_(job), congestion_(congestion), outbox_(outbox), counters_(counters) {}

  // Both return the block's sum if this completed it. A `result` is sent out instead of that sum.
  const Packet* add_own(Packet contribution, std::optional<Packet> result, Time now);
  const Packet* add(Packet partial, Time now);

  // Sends a result again, if there is one yet.
  void answer(uint64_t sequence, int rank, Time now);

  // Asks the hosts that the block still lacks.
  void request_missing(uint64_t sequence);

  // Every host is known to have the results before `sequence`.
  void forget_before(uint64_t sequence);

 private:
  struct Tally {
    std::optional<Packet> sum;
    std::optional<Packet> result;
    bool has_tree = false;                    // slots wait for the result
    std::map<uint16_t, uint64_t> collisions;  // the ports that each switch must copy it to
    std::vector<int> repairers;               // hosts that no tree may lead to
    Time completed = kNever;
  };

  const Packet* absorb(Tally& tally, Packet partial, Time now);
  void distribute(const Tally& tally);
  Packet& send(const Tally& tally, Kind kind, uint32_t address);

  const Job& job_;
  const CongestionControl& congestion_;
  Outbox& outbox_;
  Counters& counters_;
  std::map<uint64_t, Tally> tallies_;
  uint64_t forgotten_ = 0;
};

}  // namespace wiresum
