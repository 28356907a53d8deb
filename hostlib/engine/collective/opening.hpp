// The opening round: every rank tells rank 0 what it has called, and rank 0 gives all one verdict.
// Where all ranks send to all anyway, there is an *all-to-all check* instead: each tells every
// other, and so reaches the verdict itself. So does each rank where there is an arena, in which the
// round is one barrier.
#pragma once

#include "delegates.hpp"
#include "fast.hpp"

namespace wiresum {

class Opening {
 public:
  // `call` outlives this.
  Opening(const Collective& call, uint64_t number, Context& context)
      : call_(call), number_(number), context_(context), delegates_(context) {}

  // Sends this rank's digest, unless it has already.
  void announce();

  // Gives the verdict once, when it is known.
  std::optional<Outcome> advance();
  const Counts& counts() const { return counts_; }  // whole if this rank made the check

  // Whether there can be no verdict until that rank sends more.
  bool needs(int peer) const;

 private:
  bool all_check() const { return call_.schedule->all_to_all_check; }
  bool has_heard(int rank) const { return !heard_.empty() && heard_[rank]; }

  std::optional<Outcome> meet_in(Arena& arena);
  void report_group();
  bool hear_group(int rank);
  bool hear_from(int& next, int end);
  void hear(int rank, BodyReader& reader);
  void note(int rank, std::string digest, std::vector<uint64_t> counts);
  Outcome check() const;

  const Collective& call_;
  uint64_t number_;
  Context& context_;
  Delegates delegates_;
  bool announced_ = false;
  bool reported_ = false;

  // By rank, once this one has heard any.
  std::vector<bool> heard_;
  std::vector<std::string> digests_;
  Counts counts_;

  // The first that it has not heard: of all, and of a delegate's group.
  int next_ = 0;
  int next_member_ = context_.rank;
};

}  // namespace wiresum
