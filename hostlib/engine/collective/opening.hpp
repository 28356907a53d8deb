// The opening round: every rank tells rank 0 what it has called, and rank 0 gives all one verdict.
// Where all ranks send to all anyway, each tells every other, and so can reach the verdict itself.
#pragma once

#include "fast.hpp"
#include "mailbox.hpp"

namespace wiresum {

class Opening {
 public:
  // Sends this rank's digest. `call` outlives this.
  Opening(const Collective& call, uint64_t number, int rank, int size, Mailbox& mailbox);

  void advance();
  const std::optional<Outcome>& verdict() const { return verdict_; }
  const Counts& counts() const { return counts_; }  // whole once this rank has judged

  // Whether there can be no verdict until that rank sends more.
  bool needs(int peer) const;

 private:
  bool hear_everyone();
  Outcome judge() const;

  const Collective& call_;
  uint64_t number_;
  int rank_;
  size_t size_;
  Mailbox& mailbox_;
  std::vector<std::string> digests_;  // those heard so far, in rank order
  Counts counts_;
  std::optional<Outcome> verdict_;
};

}  // namespace wiresum
