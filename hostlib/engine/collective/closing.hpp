// The closing round of a call that uses the switches: every rank tells rank 0 that it has all its
// results, and rank 0 then tells everyone. Until then any leader may be asked for a result that was
// lost on its way, so no rank's call may return and let its process end.
#pragma once

#include "delegates.hpp"

namespace wiresum {

class Closing {
 public:
  Closing(uint64_t number, Context& context)
      : number_(number),
        context_(context),
        delegates_(context),
        awaited_(delegates_.child_after(context.rank)) {}

  // Once this rank has all its results. Returns whether every rank has.
  bool advance() {
    Mailbox& mailbox = context_.mailbox;
    for (; awaited_ < context_.size; awaited_ = delegates_.child_after(awaited_)) {
      if (!mailbox.take_all(awaited_, number_, kClosingChunk)) return false;
    }
    if (context_.rank != 0) {
      const int parent = delegates_.parent();
      if (!std::exchange(told_, true))
        mailbox.send(parent, FrameKind::kData, number_, kClosingChunk);
      if (!mailbox.take_all(parent, number_, kClosingChunk)) return false;
    }
    delegates_.tell_children(number_, kClosingChunk);
    return true;
  }

  // Whether it cannot end until that rank sends more.
  bool needs(int peer) const {
    const bool is_member = delegates_.of(peer) == context_.rank;
    return context_.rank == 0 || is_member || peer == delegates_.parent();
  }

 private:
  uint64_t number_;
  Context& context_;
  Delegates delegates_;
  int awaited_;  // the first of those who tell this rank that has not yet
  bool told_ = false;
};

}  // namespace wiresum
