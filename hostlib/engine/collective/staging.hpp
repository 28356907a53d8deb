// Lets a collective's schedule run unchanged on tensors that are on a GPU.
//
// Chunks that follow each other form a *slab*, which holds on the host every element that their
// steps name. It is copied down some slabs ahead of the chunks that run, and what they have
// written is copied up behind them. So both copies overlap with the network, the memory is bounded,
// and the messages and the sums' bits are those of tensors on the CPU.
#pragma once

#include <deque>

#include "context.hpp"

namespace wiresum {

class Staging {
 public:
  // `call` outlives this. If its input must be copied first, this replaces it with that copy.
  Staging(Collective& call, Context& context);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Whether it would take the next chunk now, and which that is.
  bool has_room() const { return held_ + *uploading_ < kMostHeld; }
  size_t next_chunk() const { return next_chunk_; }

  // `last` is whether no further chunk is known so far.
  void add_chunk(const std::vector<Step>& steps, bool last);

  // Whether this chunk's steps can run.
  bool holds(size_t chunk) const;

  // Where a span of the input or the output lies on the host, for a chunk that it holds.
  Slice slice(const Span& span, size_t chunk) const;

  // Chunks end in order.
  void retire(size_t chunk);

  // Whether all that retired chunks have written is on the GPU.
  bool is_settled() const { return *uploading_ == 0; }

 private:
  // The switches' pipeline is this deep.
  static constexpr size_t kMostHeld = 16 << 20;

  // Of the input or of the output. A call in place has only the first.
  struct Side {
    std::vector<Run> runs;     // that the steps name: in order, and apart from each other
    std::vector<Run> written;  // likewise
    StagingMemory memory;
    std::optional<Tensor> copy;  // the runs, side by side in that memory
  };

  // Bytes of copies under way. A copy can end after the call has, so it shares the count.
  using Count = std::shared_ptr<size_t>;

  struct Slab {
    std::array<Side, 2> sides;
    size_t end = 0;  // the first chunk after it
    size_t bytes = 0;
    Count downloading = std::make_shared<size_t>(0);
  };

  const Tensor& tensor(size_t buffer) const {
    return buffer == kInput ? call_.input : call_.output;
  }
  size_t side_of(size_t buffer) const { return in_place_ ? kInput : buffer; }
  const Slab* slab_of(size_t chunk) const;
  void close_slab();
  void reclaim(const Slab& slab);
  void copy(Direction direction, size_t buffer, const Side& side, const std::vector<Run>& runs,
            const Count& count);

  Collective& call_;
  Context& context_;
  bool in_place_;
  Side whole_input_;
  Count downloading_input_ = std::make_shared<size_t>(0);
  Slab open_;               // it still takes chunks
  std::deque<Slab> slabs_;  // closed, and oldest first
  size_t next_chunk_ = 0;
  size_t held_ = 0;  // bytes of those
  Count uploading_ = std::make_shared<size_t>(0);
};

}  // namespace wiresum
