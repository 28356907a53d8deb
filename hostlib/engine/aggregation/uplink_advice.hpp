// Steers packets away from busy spines. A leader's leaf stamps each result with its best uplink and
// with the set of its calm ones, and hosts echo both in what they send to that leader.
#pragma once

#include <map>

#include "job.hpp"

namespace wiresum {

// Among many hosts each leads seldom, so the calm ports are kept for a whole leaf.
class UplinkAdvice {
 public:
  explicit UplinkAdvice(const Job& job) : hosts_(job.size()) {
    for (size_t rank = 0; rank < job.leaves.size(); ++rank) {
      hosts_[rank].leaf = leaves_.emplace(job.leaves[rank], leaves_.size()).first->second;
    }
    calm_.resize(leaves_.size() + 1);
  }

  void note(int leader, const Header& result) {
    if (result.uplink == kNoUplink) return;
    hosts_[leader].uplink = result.uplink;
    calm_[hosts_[leader].leaf] = result.ports;
  }

  uint64_t calm(int rank) const { return calm_[hosts_[rank].leaf]; }

  // Where some port is calm, each leaf goes by the set, and so all come to the same one.
  uint8_t uplink(int rank) const { return calm(rank) != 0 ? kNoUplink : hosts_[rank].uplink; }

  // For a restoration, which has no room for the set. Nothing is known of a switch that is no leaf.
  uint8_t uplink_to_switch(uint32_t address, uint64_t turn) const {
    const auto leaf = leaves_.find(address);
    uint64_t ports = leaf != leaves_.end() ? calm_[leaf->second] : 0;
    if (ports == 0) return kNoUplink;
    for (turn %= __builtin_popcountll(ports); turn > 0; --turn) ports &= ports - 1;
    return uint8_t(__builtin_ctzll(ports));
  }

 private:
  struct Host {
    uint16_t leaf = 0;
    uint8_t uplink = kNoUplink;
  };

  std::map<uint32_t, uint16_t> leaves_;  // their numbers, by address
  std::vector<Host> hosts_;
  std::vector<uint64_t> calm_;  // by leaf
};

}  // namespace wiresum
