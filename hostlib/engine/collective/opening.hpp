// The opening round: every rank tells rank 0 what it has called, and rank 0 gives all one verdict.
// Where all ranks send to all anyway, there is an *all-to-all check* instead: each tells every
// other, and so reaches the verdict itself. So does each rank where there is an arena, in which the
// round is one barrier.
#pragma once

#include "context.hpp"
#include "fast.hpp"

namespace wiresum {

class Opening {
 public:
  // `call` outlives this.
  Opening(const Collective& call, uint64_t number, Context& context)
      : call_(call), number_(number), context_(context) {}

  // Sends this rank's digest, unless it has already.
  void announce();

  // Gives the verdict once, when it is known.
  std::optional<Outcome> advance();
  const Counts& counts() const { return counts_; }  // whole if this rank made the check

  // Whether there can be no verdict until that rank sends more.
  bool needs(int peer) const;

 private:
  std::optional<Outcome> meet_in(Arena& arena);
  bool hear_everyone();
  void hear(const Bytes& body);
  Outcome check() const;

  const Collective& call_;
  uint64_t number_;
  Context& context_;
  bool announced_ = false;
  std::vector<std::string> digests_;  // those heard so far, in rank order
  Counts counts_;
};

}  // namespace wiresum
