// Steers contributions away from busy spines. A leader's leaf stamps each result with its best
// uplink and with the set of its calm ones, and hosts echo both in what they send to that leader.
#pragma once

#include <map>

#include "job.hpp"

namespace wiresum {

// Among many hosts each leads seldom, so the calm ports are kept for a whole leaf.
class UplinkAdvice {
 public:
  explicit UplinkAdvice(const Job& job) {
    std::map<uint32_t, uint16_t> numbers;
    const uint8_t none = load<Header>(job.patterns.at(job.rank).data()).uplink;
    for (const uint32_t leaf : job.leaves) {
      leaders_.push_back({numbers.emplace(leaf, numbers.size()).first->second, none});
    }
    calm_.resize(numbers.size());
  }

  void note(int leader, const Header& result) {
    leaders_[leader].uplink = result.uplink;
    calm_[leaders_[leader].leaf] = result.ports;
  }

  void echo(int leader, Header& contribution) const {
    const auto [leaf, uplink] = leaders_[leader];
    uint64_t calm = calm_[leaf];
    contribution.ports = calm;
    contribution.uplink = uplink;
    if (calm == 0 || (uplink < 64 && (calm >> uplink & 1) != 0)) return;
    // The advised port has become busy. All hosts pick the same calm one, so that their
    // contributions still meet.
    for (int skipped = leader % __builtin_popcountll(calm); skipped > 0; --skipped)
      calm &= calm - 1;
    contribution.uplink = static_cast<uint8_t>(__builtin_ctzll(calm));
  }

 private:
  struct Way {
    uint16_t leaf;
    uint8_t uplink;
  };

  std::vector<Way> leaders_;
  std::vector<uint64_t> calm_;
};

}  // namespace wiresum
