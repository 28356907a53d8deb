// What one step gives to the switches or takes from them, cut into blocks of one packet each.
#pragma once

#include <algorithm>

#include "job.hpp"
#include "schedule.hpp"
#include "sparse.hpp"

namespace wiresum {

constexpr int kInTurns = -1;  // in place of a leader

// The hosts take turns to lead the blocks of an allreduce. One host leads all those of
// a reduce, whose results have no words, and of a broadcast, whose contributions have none.
class Segment {
 public:
  // `faint`, unless it is null, gets this host's own part of each faint sum of an allreduce.
  Segment(Action action, int root, Slice source, Slice target, const Codec& codec, Terms terms,
          size_t max_words, Sparse* faint)
      : action_(action),
        root_(root),
        source_(source),
        target_(target),
        count_(std::max(source.count, target.count)),
        codec_(codec),
        terms_(terms),
        stripe_(codec.stripe(terms)),
        operation_(operation_of(action, source)),
        block_stripes_(std::min(max_words, is_maximum() ? kMaxMaximumWords : kMaxWords) /
                       stripe_.words),
        missing_(blocks()),
        faint_(faint) {}

  // Replaces each entry of `summary` with the greatest of all hosts'.
  static Segment maximum(Slice summary, int leader, size_t max_words) {
    const Codec& codec = codec_for(Encoding::kComparable, summary.dtype());
    return {Action::kNetworkMaximum, leader, summary, summary, codec, {}, max_words, nullptr};
  }

  // An empty block for each host to lead.
  static Segment census(const Tensor& nothing, int hosts) {
    Segment empty = maximum({&nothing, 0, 0}, kInTurns, 1);
    empty.census_ = empty.missing_ = hosts;
    return empty;
  }

  size_t blocks() const { return census_ + ceil_div(count_, block_elements()); }
  bool finished() const { return missing_ == 0; }
  void finish_block() { --missing_; }

  bool is_maximum() const { return action_ == Action::kNetworkMaximum; }

  bool opens_the_call() const { return is_maximum() && root_ != kInTurns; }

  int leader(uint64_t sequence, size_t block, const Job& job) const {
    if (census_ > 0) return job.leaders[block];
    if (action_ != Action::kNetworkAllreduce && root_ != kInTurns) return root_;
    return job.leaders[sequence / job.flow.batch % job.size()];
  }
  size_t contribution_words(size_t block) const {
    return action_ == Action::kNetworkBroadcast ? 0 : words(block);
  }
  uint8_t contribution_shape(size_t block) const {
    return shape_of(operation_, contribution_words(block));
  }
  uint8_t result_shape(size_t block) const {
    return shape_of(operation_, action_ == Action::kNetworkReduce ? 0 : words(block));
  }

  // A block's elements change only when its result comes, so until then it can be packed again.
  void pack(size_t block, uint8_t* words) {
    const Slice part = source_.part(block * block_elements(), length(block));
    codec_.pack(terms_, block * block_stripes_, part.read(spare_), part.count, words);
  }

  void unpack(size_t block, const uint8_t* words) {
    if (faint_ != nullptr) keep_faint(block, words);
    const Slice part = target_.part(block * block_elements(), length(block));
    part.write(spare_, [&](uint8_t* values) {
      codec_.unpack(terms_, block * block_stripes_, words, part.count, values);
    });
  }

 private:
  static Operation operation_of(Action action, const Slice& source) {
    if (action != Action::kNetworkMaximum) return Operation::kSum;
    return size_of(source.dtype()) == 1 ? Operation::kMax8 : Operation::kMax16;
  }

  // This comes before the sums are written, since the target may be the source.
  void keep_faint(size_t block, const uint8_t* words) {
    const Slice part = source_.part(block * block_elements(), length(block));
    const uint8_t* values = part.read(spare_);
    places_.clear();
    if (codec_.find_faint(terms_, block * block_stripes_, words, values, part.count, places_)) {
      faint_->insert(block * block_elements(), part.dtype(), values, places_);
    }
  }

  size_t block_elements() const { return block_stripes_ * stripe_.elements; }
  size_t length(size_t block) const {
    return std::min(block_elements(), count_ - block * block_elements());
  }
  size_t words(size_t block) const {
    return census_ > 0 ? 0 : ceil_div(length(block), stripe_.elements) * stripe_.words;
  }

  Action action_;
  int root_;
  Slice source_;
  Slice target_;
  size_t count_;
  const Codec& codec_;
  Terms terms_;
  Stripe stripe_;
  Operation operation_;
  size_t block_stripes_;
  size_t census_ = 0;  // its blocks, if it is one
  size_t missing_;     // blocks without a result
  Sparse* faint_;
  Places places_;
  Bytes spare_;
};

}  // namespace wiresum
