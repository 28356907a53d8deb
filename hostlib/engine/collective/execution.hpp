// Runs one collective's schedule, as far as the messages that have arrived allow.
//
// A few chunks are under way at once, and each runs its steps in order until one must wait. A send
// never waits for its receive, only for *credit* from a peer that is far behind, so ranks cannot
// deadlock and memory is bounded. The opening round runs beside the first steps. Until its verdict
// they may read the input and send a little, but neither write the output nor sum in the switches.
// So when ranks disagree, no buffer has changed. Where it can, the round goes through the switches,
// and takes TCP only if that shows a disagreement or takes long. In a schedule that uses the arena,
// the opening round is the first barrier, and so what is posted before that travels with the
// digest.
#pragma once

#include <list>

#include "arena_steps.hpp"
#include "closing.hpp"
#include "network_opening.hpp"
#include "opening.hpp"
#include "staging.hpp"
#include "state_machine.hpp"
#include "stream.hpp"

namespace wiresum {

class Execution {
 public:
  // `stream` is null where no switch aggregates.
  Execution(Collective call, uint64_t ticket, uint64_t number, Context& context, Stream* stream,
            Time now);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution();

  // Returns whether the call, once agreed on, has moved forward.
  bool advance(Time now);

  // Where the body of this data frame may be put as it arrives, if a step waits for just that.
  uint8_t* landing_for(int peer, const FrameHeader& header);

  // Null until the call is over.
  const Outcome* outcome() const { return state_ == kOver ? &outcome_ : nullptr; }

  // For the failure detector.
  Running running() const;
  std::optional<Time> timeout() const { return call_.timeout; }
  const std::string& digest() const { return call_.digest; }

  CallProgress progress() const;

 private:
  enum State : uint8_t { kOpening, kAgreed, kClosing, kOver };
  static constexpr Transition<State> kLife[] = {
      {kOpening, kAgreed},  // all ranks made the same call, or matched it beforehand
      {kOpening, kOver},    // they disagree
      {kAgreed, kClosing},  // the last step has run, and some rank used the switches
      {kAgreed, kOver},     // the last step has run, and none did
      {kClosing, kOver},    // every rank has all its results
  };

  struct Chunk {
    size_t index = 0;
    size_t step = 0;
    std::vector<Step> planned;  // in a deferred plan
    std::vector<Bytes> memory;
    std::vector<Tensor> scratches;  // views of that
    Sparse sparse;
    std::optional<Segment> maximum;
    std::deque<Segment> segments;
  };

  // A sender may be this many chunks ahead of the oldest that its receiver has not finished.
  size_t lead() const { return 2 * schedule_.depth; }

  void enter(State state);
  Phase phase() const;
  bool needs(int peer) const;
  bool surely_needs(int peer) const;
  bool run_states();
  bool hear_verdict();
  bool run_chunks();
  uint64_t results() const { return stream_ != nullptr ? stream_->results() : 0; }

  size_t chunk_count() const { return schedule_.chunks + (planner_ ? planner_->chunks() : 0); }
  std::vector<Step> plan(size_t index) const;
  const std::vector<Step>& steps_of(size_t index, const std::vector<Step>& planned) const;
  const std::vector<Step>& steps_of(const Chunk& chunk) const {
    return steps_of(chunk.index, chunk.planned);
  }
  void give_credit(size_t index);

  void stage_ahead();
  bool is_on_host(const Chunk& chunk) const { return !staging_ || staging_->holds(chunk.index); }
  bool is_over(const Chunk& chunk) const {
    return chunk.step == steps_of(chunk).size() && is_on_host(chunk);
  }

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
  bool use_arena(const Step& step, const Chunk& chunk);
  bool agree_on_summary(const Step& step, Chunk& chunk);
  bool use_network(Chunk& chunk);

  void send_sparse(const Step& step, const Chunk& chunk);
  void copy(const Step& step, const Chunk& chunk);
  void reduce(const Step& step, const Slice& left, Term right, const Slice& target);
  void make_summary(const Step& step, const Chunk& chunk);
  void add_segment(const Step& step, Chunk& chunk);
  int first_leader() const;
  Stream& stream() const;
  Slice slice(const Span& span, const Step& step, const Chunk& chunk) const;

  Collective call_;
  const Schedule& schedule_;
  uint64_t ticket_;
  uint64_t number_;
  Context& context_;
  Stream* stream_;
  StateMachine<kLife> state_;
  Time began_;
  Time moved_ = began_;
  Opening opening_;
  std::optional<NetworkOpening> network_opening_;
  Closing closing_;
  std::optional<FastPlanner> planner_;  // of a deferred plan
  std::optional<ArenaSteps> arena_steps_;
  std::unique_ptr<Staging> staging_;  // of tensors on a GPU

  std::list<Chunk> chunks_;   // under way, oldest first
  std::list<Chunk> retired_;  // kept for their memory
  size_t begun_ = 0;

  // The chunks whose maxima have been handed to the stream, and those whose other segments have.
  // The second count stays `maxima_ahead` behind the first, so that all hosts have the same order.
  size_t maximized_ = 0;
  size_t streamed_ = 0;

  uint64_t results_seen_ = results();
  size_t bytes_sent_ = 0;
  Bytes input_copy_;
  Bytes gathered_;  // a source that has gaps
  Outcome outcome_;
};

}  // namespace wiresum
