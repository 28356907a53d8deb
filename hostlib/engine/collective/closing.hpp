// The closing round of a call that uses the switches: every rank tells rank 0 that it has all its
// results, and rank 0 then tells everyone. Until then any leader may be asked for a result that was
// lost on its way, so no rank's call may return and let its process end.
#pragma once

#include "context.hpp"

namespace wiresum {

class Closing {
 public:
  Closing(uint64_t number, Context& context) : number_(number), context_(context) {}

  // This rank has all its results.
  void begin() {
    if (context_.rank != 0) context_.mailbox.send(0, FrameKind::kData, number_, kClosingChunk);
  }

  // Returns whether every rank has.
  bool advance() {
    if (context_.rank != 0) return context_.mailbox.take_all(0, number_, kClosingChunk).has_value();
    for (; heard_ < context_.size; ++heard_) {
      if (!context_.mailbox.take_all(heard_, number_, kClosingChunk)) return false;
    }
    context_.send_to_others(FrameKind::kData, number_, kClosingChunk);
    return true;
  }

  // Whether it cannot end until that rank sends more.
  bool needs(int peer) const { return context_.rank == 0 || peer == 0; }

 private:
  uint64_t number_;
  Context& context_;
  int heard_ = 1;  // at rank 0: the ranks before this one have reported
};

}  // namespace wiresum
