// The closing round of a call that uses the switches: every rank tells rank 0 that it has all its
// results, and rank 0 then tells everyone. Until then any leader may be asked for a result that was
// lost on its way, so no rank's call may return and let its process end.
#pragma once

#include "mailbox.hpp"

namespace wiresum {

class Closing {
 public:
  // Starts once this rank has all its results.
  Closing(uint64_t number, int rank, int size, Mailbox& mailbox);

  // Returns whether every rank has.
  bool advance();

  // Whether it cannot end until that rank sends more.
  bool needs(int peer) const { return rank_ == 0 || peer == 0; }

 private:
  uint64_t number_;
  int rank_;
  int size_;
  Mailbox& mailbox_;
  int heard_ = 1;  // at rank 0: the ranks before this one have reported
};

}  // namespace wiresum
