// The steps that move a collective's elements into the arena and out of it.
#pragma once

#include "context.hpp"

namespace wiresum {

class ArenaSteps {
 public:
  // Throws unless the context has an arena that this call can use.
  ArenaSteps(const Collective& call, Context& context);

  // Offsets into the arena count elements.
  void post(const Slice& source, size_t offset);
  void fetch(int peer, size_t offset, const Slice& target);

  // Combines `own` and the others' posts in rank order, so that all who do get the same bits.
  void reduce(const Step& step, const Slice& own, const Slice& target);
  void reduce_and_post(const Step& step, const Slice& own);

 private:
  void reduce(const Step& step, const Slice& own, uint8_t* to);

  Context& context_;
  Arena& arena_;
  Dtype dtype_;
  Dtype accumulator_;
  size_t width_ = size_of(dtype_);
  Bytes gathered_;  // a source that has gaps
  Bytes spare_;     // a target that has
};

}  // namespace wiresum
