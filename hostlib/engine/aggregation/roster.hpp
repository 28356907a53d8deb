// Who is in a sum, told in a few bytes for any number of hosts.
//
// Each host has a *mark* and a *tag*. Switches add the marks in `contributors`, and the tags within
// `check`. Up to 64 hosts, the mark is one bit, so any packet names exactly who is in it.
//
// With more hosts, a partial sum names nobody. The proof that each is in once is then the check of
// the whole sum: tags are random, so any other choice of as many hosts misses it. The marks only
// help to guess who is missing. Their lower half has a bit for the first host of each *group*, a
// run of leaves. Their upper half has the rank and its square, whose sums tell any two ranks apart.
#pragma once

#include <optional>

#include "header.hpp"

namespace wiresum {

class Roster {
 public:
  // `leaves` has a number for each host, which is the same for those on one leaf.
  Roster(uint64_t job, const std::vector<uint32_t>& leaves);

  int size() const { return int(marks_.size()); }
  bool is_exact() const { return size() <= 64; }

  uint64_t mark(int rank) const { return marks_[rank]; }
  uint64_t everyone() const { return everyone_; }

  // The rank, if the packet holds one contribution.
  std::optional<int> sender(const Header& header) const;

  // Whether the header can tell who is in the packet.
  bool names_all(const Header& header) const {
    return is_exact() || header.count == 1 || header.count == size();
  }

  // Their tags, combined as the operation combines checks. Nothing if the header makes no sense.
  std::optional<uint64_t> tags(const Header& header) const;

  // Who is not in a sum of so many hosts, of which `leader` is one. Nothing if it cannot tell.
  std::optional<std::vector<int>> missing(uint64_t contributors, int count, int leader) const;

 private:
  bool complete(std::vector<int>& missing, uint64_t marks, int count) const;

  std::vector<uint64_t> marks_;
  std::vector<uint32_t> tags_;
  std::vector<uint8_t> groups_;
  uint64_t everyone_ = 0;
  uint64_t sum_of_tags_ = 0;
  uint64_t xor_of_tags_ = 0;
};

}  // namespace wiresum
