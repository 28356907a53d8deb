#include "roster.hpp"

#include <map>

namespace wiresum {
namespace {

constexpr size_t kGroups = 32;

// A mark's top 11 bits hold the sum of two ranks, and the next 21 that of their squares.
constexpr int kRankShift = 53;

// SplitMix64's finalizer: each bit of the input changes half of those of the output.
uint32_t scrambled(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9U;
  value = (value ^ value >> 27) * 0x94d049bb133111ebU;
  return uint32_t(value ^ value >> 31);
}

}  // namespace

Roster::Roster(uint64_t job, const std::vector<uint32_t>& leaves) {
  std::map<uint32_t, size_t> numbers;
  for (const uint32_t leaf : leaves) numbers.emplace(leaf, numbers.size());
  uint64_t begun = 0;  // the groups that have had their first host
  for (uint64_t rank = 0; rank < leaves.size(); ++rank) {
    groups_.push_back(uint8_t(numbers[leaves[rank]] * kGroups / numbers.size()));
    const uint64_t first = uint64_t{1} << groups_.back() & ~begun;
    begun |= first;
    marks_.push_back(leaves.size() <= 64 ? uint64_t{1} << rank
                                         : rank << kRankShift | rank * rank << kGroups | first);
    tags_.push_back(scrambled(job + (rank + 1) * 0x9e3779b97f4a7c15U));
    everyone_ += marks_.back();
    sum_of_tags_ += tags_.back();
    xor_of_tags_ ^= tags_.back();
  }
}

std::optional<int> Roster::sender(const Header& header) const {
  const uint64_t marks = header.contributors;
  if (header.count != 1 || marks == 0) return {};
  const int rank = is_exact() ? __builtin_ctzll(marks) : int(marks >> kRankShift);
  return rank < size() && marks_[rank] == marks ? std::optional(rank) : std::nullopt;
}

// Adding the same bit twice carries, and leaves fewer bits set than `count` says.
std::optional<uint64_t> Roster::tags(const Header& header) const {
  const bool adds = header.operation() == Operation::kSum;
  uint64_t marks = header.contributors;
  if (header.count == size() && marks == everyone_) return adds ? sum_of_tags_ : xor_of_tags_;
  if (const std::optional<int> rank = sender(header)) return tags_[*rank];
  if (!is_exact() || marks == 0 || (marks & ~everyone_) != 0 ||
      __builtin_popcountll(marks) != header.count) {
    return {};
  }
  uint64_t total = 0;
  for (; marks != 0; marks &= marks - 1) {
    const uint64_t tag = tags_[__builtin_ctzll(marks)];
    total = adds ? total + tag : total ^ tag;
  }
  return total;
}

// What is lost together is mostly what a switch had summed, and so whole groups. It tries with and
// without the groups whose first host is missing, and likewise the rest of the leader's own.
std::optional<std::vector<int>> Roster::missing(uint64_t contributors, int count,
                                                int leader) const {
  const uint64_t lacking = everyone_ - contributors;
  const uint64_t own = uint64_t{1} << groups_[leader];
  const uint64_t others = uint32_t(lacking) & ~own;
  for (const uint64_t groups : {others, others | own, uint64_t{0}, own}) {
    std::vector<int> missing;
    uint64_t marks = lacking;
    for (int rank = 0; rank < size(); ++rank) {
      const bool lost =
          is_exact() ? (lacking & marks_[rank]) != 0 : (groups >> groups_[rank] & 1) != 0;
      if (!lost || rank == leader) continue;
      missing.push_back(rank);
      marks -= marks_[rank];
    }
    if (complete(missing, marks, size() - count - int(missing.size()))) return missing;
  }
  return {};
}

// Adds the `count` hosts whose marks have this sum, if they are at most two.
bool Roster::complete(std::vector<int>& missing, uint64_t marks, int count) const {
  if (count == 0) return marks == 0;
  for (int rank = 0; rank < size() && (count == 1 || count == 2); ++rank) {
    const uint64_t rest = marks - marks_[rank];
    const int other = int(rest >> kRankShift);
    if (count == 1 ? rest != 0 : other >= rank || rest != marks_[other]) continue;
    missing.push_back(rank);
    if (count == 2) missing.push_back(other);
    return true;
  }
  return false;
}

}  // namespace wiresum
