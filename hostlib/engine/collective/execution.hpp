// Runs one collective's schedule, as far as the messages that have arrived allow.
#pragma once

#include <list>

#include "closing.hpp"
#include "opening.hpp"
#include "stream.hpp"

namespace wiresum {

// The opening round runs beside the steps. Until its verdict they may read the input and send a
// little, but neither write the output nor use the switches.
class Execution {
 public:
  // `stream` is null where no switch aggregates.
  Execution(Collective call, uint64_t number, int rank, int size, Mailbox& mailbox, Stream* stream);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  // Returns whether the call, once agreed on, has moved forward.
  bool advance(Time now);

  // Set once the call is over.
  const std::optional<Outcome>& outcome() const { return outcome_; }

  bool agreed() const { return opening_.verdict().has_value(); }

  // Whether it is stuck until that rank sends more.
  bool needs(int peer) const;
  std::optional<Time> timeout() const { return call_.timeout; }

 private:
  struct Chunk {
    size_t index = 0;
    size_t step = 0;
    std::vector<Step> planned;  // in a deferred plan
    std::vector<Bytes> memory;
    std::vector<Tensor> scratches;  // views of that
    Sparse sparse;
    std::deque<Segment> segments;
  };

  // A sender may be this many chunks ahead of the oldest that its receiver has not finished.
  size_t lead() const { return 2 * schedule_.depth(); }

  bool run_chunks();
  void finish();
  uint64_t results() const { return stream_ != nullptr ? stream_->results() : 0; }

  size_t chunk_count() const { return schedule_.chunks() + (planner_ ? planner_->chunks() : 0); }
  std::vector<Step> plan(size_t index) const;
  const std::vector<Step>& steps_of(const Chunk& chunk) const;
  void ask_for(size_t index);

  bool has_room() const;
  void begin_chunk();
  void retire_chunk();
  bool run_steps(Chunk& chunk);

  // Each returns false if it must wait.
  bool run(const Step& step, Chunk& chunk);
  bool send(const Step& step, const Chunk& chunk);
  bool receive(const Step& step, const Chunk& chunk);
  bool receive_sparse(const Step& step, Chunk& chunk);
  bool use_sparse(const Step& step, Chunk& chunk);
  bool use_network(Chunk& chunk);

  void send_sparse(const Step& step, const Chunk& chunk);
  void copy(const Step& step, const Chunk& chunk);
  void make_summary(const Step& step, const Chunk& chunk);
  void add_segment(const Step& step, Chunk& chunk);
  Form form_of(Dtype dtype) const {
    return {dtype, schedule_.narrow_lanes(), schedule_.uses_sparse()};
  }
  Stream& stream() const;
  Slice slice(const Span& span, const Step& step, const Chunk& chunk) const;

  Collective call_;
  const Schedule& schedule_;
  uint64_t number_;
  int rank_;
  int size_;
  Mailbox& mailbox_;
  Stream* stream_;
  Opening opening_;
  std::optional<Closing> closing_;
  std::optional<FastPlanner> planner_;

  std::list<Chunk> chunks_;   // under way, oldest first
  std::list<Chunk> retired_;  // kept for their memory
  size_t begun_ = 0;
  size_t streamed_ = 0;  // chunks handed to the stream, which must come in order
  uint64_t results_seen_ = results();
  size_t bytes_sent_ = 0;
  Bytes input_copy_;
  std::array<Bytes, 2> spares_;
  std::optional<Outcome> outcome_;
};

}  // namespace wiresum
