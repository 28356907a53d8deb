// A host as the leader of a block: it tallies the parts and sends out the result.
//
// The result goes out on every way that a part came in by: down the tree, to each switch where one
// collided, and straight to each host whose repair left no trace. It is kept until no host can
// still ask for it.
#pragma once

#include <map>

#include "congestion_control.hpp"
#include "outbox.hpp"
#include "tally.hpp"
#include "uplink_advice.hpp"

namespace wiresum {

class Leader {
 public:
  Leader(const Job& job, CongestionControl& congestion, const UplinkAdvice& advice, Outbox& outbox,
         Counters& counters)
      : job_(job), congestion_(congestion), advice_(advice), outbox_(outbox), counters_(counters) {}

  // Both return the block's sum if this completed it. A `result` is sent out instead of that sum.
  const Packet* add_own(uint64_t sequence, Packet contribution, std::optional<Packet> result,
                        Time now);
  const Packet* add(uint64_t sequence, Packet part, Time now);

  // Sends a result again, if there has been one for longer than `crossing`.
  void answer(uint64_t sequence, int rank, Time crossing, Time now);

  // The hosts that the block still lacks, after so many rounds of asking.
  std::vector<int> missing(uint64_t sequence, int asked) const;
  void request(uint64_t sequence, int rank);

  // Every host is known to have the results before `sequence`.
  void forget_before(uint64_t sequence);

 private:
  struct Block {
    Tally tally;
    std::optional<Packet> sum;                // once it is whole
    std::optional<Packet> result;             // where it is not the sum
    std::optional<uint8_t> tree;              // slots wait for the result, or this reducer does
    std::map<uint16_t, uint64_t> collisions;  // the ports that each switch must copy it to
    std::vector<int> untraced;                // hosts that no tree may lead to
    std::map<int, Time> replied;              // until when a reply to that host is on its way
    bool requested = false;
    std::optional<Time> first_partial;  // when it came
    Time completed{};
  };

  void note_way(Block& block, const Header& part);
  const Packet* finish(Block& block, Time now);
  void distribute(const Block& block);
  void send(const Block& block, Kind kind, Destination to, uint8_t uplink, uint64_t ports = 0);

  const Job& job_;
  CongestionControl& congestion_;
  const UplinkAdvice& advice_;
  Outbox& outbox_;
  Counters& counters_;
  std::map<uint64_t, Block> blocks_;
  uint64_t forgotten_ = 0;
};

}  // namespace wiresum
