// The opening round: every rank tells rank 0 what it has called, and rank 0 gives all one verdict.
#pragma once

#include "mail.hpp"

namespace wiresum {

class Opening {
 public:
  // Sends this rank's digest.
  Opening(const Collective& call, uint64_t number, int rank, int size, Mail& mail);

  void advance();
  const std::optional<Outcome>& verdict() const { return verdict_; }

 private:
  bool hear_everyone();
  Outcome judge() const;

  uint64_t number_;
  int rank_;
  size_t size_;
  Mail& mail_;
  std::vector<std::string> digests_;  // on rank 0: those heard so far, in rank order
  std::vector<std::vector<uint64_t>> counts_;
  std::optional<Outcome> verdict_;
};

}  // namespace wiresum
