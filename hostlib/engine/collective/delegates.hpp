// The way by which the opening and closing rounds reach rank 0, and come back.
//
// With many ranks, one message from each would keep rank 0's link busy for longer than a short call
// takes. So they form groups of consecutive ranks, whose first is their *delegate* to rank 0.
#pragma once

#include "context.hpp"

namespace wiresum {

class Delegates {
 public:
  explicit Delegates(Context& context)
      : context_(context), group_(context.size <= kMostDirect ? context.size : kGroup) {}

  int of(int rank) const { return rank - rank % group_; }
  int end_of_group(int rank) const { return std::min(of(rank) + group_, context_.size); }

  // Whom this rank tells, unless it is rank 0.
  int parent() const { return is_delegate() ? 0 : of(context_.rank); }
  bool is_delegate() const { return of(context_.rank) == context_.rank; }

  // The rank after `rank` that tells this one, or the size. The first follows this rank itself.
  int child_after(int rank) const {
    if (!is_delegate()) return context_.size;
    if (rank + 1 < end_of_group(context_.rank)) return rank + 1;
    return context_.rank == 0 ? end_of_group(rank) : context_.size;
  }

  void tell_children(uint64_t call, uint64_t chunk, const Bytes& body = {}) const {
    for (int child = child_after(context_.rank); child < context_.size;
         child = child_after(child)) {
      context_.mailbox.send(child, FrameKind::kData, call, chunk, body);
    }
  }

 private:
  // Two more hops take about as long as so many messages.
  static constexpr int kMostDirect = 64;
  static constexpr int kGroup = 32;

  Context& context_;
  int group_;
};

}  // namespace wiresum
