// What a leader has of one block.
//
// Switches may split, repeat or lose anything, so parts come in any grouping. Those that came by
// the tree and those that hosts sent as repairs are summed apart. In a large job nobody can tell
// whether they overlap, and the repairs of all hosts are still a whole sum if they do.
#pragma once

#include "job.hpp"

namespace wiresum {

class Tally {
 public:
  // The leader's own contribution, which says what shape the others must have.
  void add_own(Packet own);

  // Both return whether the part could be used.
  bool add_partial(Packet partial, const Roster& roster);
  bool add_repair(Packet repair, int rank, const Roster& roster);

  // The sum of all, as soon as it is there. The tally is empty after that.
  std::optional<Packet> finish(const Roster& roster);

  // Whom the leader should ask, in order. With `doubting` it asks all that have not repaired.
  std::vector<int> missing(const Roster& roster, int leader, bool doubting) const;

  bool needed_repairs() const { return needed_repairs_; }

 private:
  bool fits(const Packet& part) const;

  std::optional<Packet> own_;
  std::optional<Packet> partials_;
  std::optional<Packet> repairs_;
  std::vector<uint32_t> checks_;  // of the partials, by which one that comes again is known
  std::vector<int> repairers_;
  bool needed_repairs_ = false;
};

}  // namespace wiresum
