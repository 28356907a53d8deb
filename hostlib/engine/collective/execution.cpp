#include "execution.hpp"

#include <utility>

namespace wiresum {
namespace {

// Enough to keep a link busy during the opening round, and too little to hold its verdict up.
constexpr size_t kBytesBeforeVerdict = 96 << 10;

}  // namespace

Execution::Execution(Collective call, uint64_t ticket, uint64_t number, Context& context,
                     Stream* stream, Time now)
    : call_(std::move(call)),
      schedule_(*call_.schedule),
      ticket_(ticket),
      number_(number),
      context_(context),
      stream_(stream),
      began_(now),
      opening_(call_, number, context),
      closing_(number, context) {
  if (context.observer != nullptr && !call_.matched) context.observer->entered(ticket, phase());
  if (stream != nullptr && !call_.matched) stream->begin_tentatively();
  if (call_.matched) {
    enter(kAgreed);
  } else if (stream != nullptr && NetworkOpening::suits(call_, context, *stream)) {
    network_opening_.emplace(call_.digest, first_leader(), *stream);
  } else {
    opening_.announce();
  }
  if (stream != nullptr) stream->take_census();
  if (schedule_.uses_arena) arena_steps_.emplace(call_, context);
  if (call_.input.device() || call_.output.device()) {
    staging_ = std::make_unique<Staging>(call_, context);
  }
  if (!call_.copy_input) return;
  const uint8_t* values = Slice{&call_.input, 0, call_.input.count()}.read(gathered_);
  input_copy_.assign(values, values + call_.input.bytes());
  call_.input = Tensor(input_copy_, call_.input.dtype());
}

Execution::~Execution() {
  retired_.splice(retired_.end(), chunks_);
  for (Chunk& chunk : retired_) {
    for (const Tensor& scratch : chunk.scratches) {
      const Slice whole{&scratch, 0, scratch.count()};
      context_.mailbox.reclaim(&whole);
    }
    for (Bytes& memory : chunk.memory) context_.mailbox.pool().give(std::move(memory));
  }
}

// A leader's own contribution can complete a block, and that can free the next chunk.
bool Execution::advance(Time now) {
  bool moved = false;
  do {
    moved |= std::exchange(results_seen_, results()) != results();
    moved |= run_states();
    if (stream_ != nullptr) stream_->advance(now);
  } while (results_seen_ != results());
  // Some rank may have made a call that does not use the switches, and only TCP would show that.
  if (state_ == kOpening && network_opening_ &&
      (network_opening_->disagrees() || stream().has_asked())) {
    opening_.announce();
  }
  if (moved) context_.detector.moved(moved_ = now);
  return moved;
}

void Execution::enter(State state) {
  state_.move_to(state);
  if (context_.observer != nullptr && state != kOver) context_.observer->entered(ticket_, phase());
}

Phase Execution::phase() const {
  if (state_ == kOpening) return Phase::kOpening;
  return state_ == kAgreed ? Phase::kMoving : Phase::kClosing;
}

bool Execution::run_states() {
  bool progressed = state_ == kOpening && !schedule_.uses_arena && hear_verdict();
  if (state_ == kOpening || state_ == kAgreed) progressed |= run_chunks();
  const bool all_opened = (!network_opening_ || network_opening_->agrees()) &&
                          !(stream_ != nullptr && stream_->has_census_left());
  if (state_ == kAgreed && all_opened && chunks_.empty() && (!staging_ || staging_->is_settled())) {
    enter(call_.closing_round ? kClosing : kOver);
  }
  if (state_ == kClosing && closing_.advance()) {
    if (stream_ != nullptr) stream_->forget_results();
    enter(kOver);
  }
  return progressed && state_ != kOpening;
}

// Returns whether there is one.
bool Execution::hear_verdict() {
  std::optional<Outcome> verdict =
      network_opening_ && network_opening_->agrees() ? Outcome{} : opening_.advance();
  if (!verdict) return false;
  enter(verdict->status == Status::kDone ? kAgreed : kOver);
  if (state_ == kOver) {
    outcome_ = std::move(*verdict);
    return true;
  }
  if (stream_ != nullptr) stream_->confirm();
  if (const auto& deferred = schedule_.deferred_plan) {
    planner_.emplace(*deferred, context_.rank, opening_.counts());
  }
  return true;
}

bool Execution::run_chunks() {
  bool progressed = false;
  bool retired = false;  // which makes room to stage more
  size_t maximized = 0;  // a later chunk's maximum can let an earlier chunk go on
  do {
    maximized = maximized_;
    while (has_room()) begin_chunk();
    stage_ahead();
    for (Chunk& chunk : chunks_) progressed |= is_on_host(chunk) && run_steps(chunk);
    for (retired = false; !chunks_.empty() && is_over(chunks_.front()); retired = true) {
      retire_chunk();
    }
  } while (has_room() || (retired && staging_) || maximized != maximized_);
  return progressed;
}

// A persistent start has no opening round, so nothing shows that the others have begun it.
Running Execution::running() const {
  const bool all_began = state_ != kOpening && !call_.matched;
  return {number_,
          began_,
          moved_,
          all_began,
          [this](int peer) { return needs(peer); },
          [this](int peer) { return surely_needs(peer); }};
}

// A rank mostly needs only its neighbours, or rank 0. Probes find whom those wait for in turn.
CallProgress Execution::progress() const {
  CallProgress progress{ticket_, phase(), begun_ - chunks_.size(), chunk_count(),
                        context_.detector.absent_from(number_)};
  if (!progress.awaited.empty()) return progress;
  for (int peer = 0; peer < context_.size; ++peer) {
    if (peer != context_.rank && needs(peer)) progress.awaited.push_back(peer);
  }
  return progress;
}

bool Execution::needs(int peer) const {
  if (state_ == kOpening) return opening_.needs(peer);
  if (state_ == kClosing) return closing_.needs(peer);
  if (call_.closing_round || schedule_.uses_network) return true;
  if (schedule_.uses_arena && context_.arena) return context_.arena->awaits(peer);
  return std::any_of(chunks_.begin(), chunks_.end(), [&](const Chunk& chunk) {
    const std::vector<Step>& steps = steps_of(chunk);
    // Once it is on the host, only its messages wait.
    return is_on_host(chunk) && chunk.step < steps.size() && steps[chunk.step].peer == peer;
  });
}

// All that a peer sent has arrived before its departure, so what is missing then never comes.
bool Execution::surely_needs(int peer) const {
  if (state_ == kOpening) return (context_.rank == 0 || peer == 0) && opening_.needs(peer);
  if (state_ != kAgreed) return false;
  if (call_.closing_round) return true;  // which no rank can have passed without this one
  if (schedule_.uses_arena && context_.arena) return context_.arena->awaits(peer);
  return std::any_of(chunks_.begin(), chunks_.end(), [&](const Chunk& chunk) {
    const std::vector<Step>& steps = steps_of(chunk);
    if (!is_on_host(chunk) || chunk.step == steps.size()) return false;
    const Step& step = steps[chunk.step];
    return step.action == Action::kReceive && step.peer == peer &&
           !context_.mailbox.has(peer, number_, chunk.index);
  });
}

// The deferred plan's steps for a chunk. Nothing for one whose steps the schedule lists.
std::vector<Step> Execution::plan(size_t index) const {
  if (!planner_ || index < schedule_.chunks) return {};
  return planner_->steps(index - schedule_.chunks, index);
}

const std::vector<Step>& Execution::steps_of(size_t index, const std::vector<Step>& planned) const {
  return index < schedule_.chunks ? schedule_.steps : planned;
}

void Execution::stage_ahead() {
  while (staging_ && staging_->has_room() && staging_->next_chunk() < chunk_count()) {
    const size_t index = staging_->next_chunk();
    const std::vector<Step> planned = plan(index);
    staging_->add_chunk(steps_of(index, planned), index + 1 == chunk_count());
  }
}

// Chunks that begin together share the links, so the first ends no sooner than the last. Beginning
// all of a deep pipeline at once would therefore leave the switches idle. Only a few chunks begin
// until the first has reached them.
bool Execution::has_room() const {
  constexpr size_t kFirstChunks = 4;
  const bool filling =
      schedule_.uses_network && maximized_ + streamed_ == 0 && begun_ == kFirstChunks;
  return begun_ < chunk_count() && chunks_.size() < schedule_.depth && !filling;
}

void Execution::begin_chunk() {
  if (retired_.empty()) {
    Chunk& fresh = retired_.emplace_back();
    for (const auto& [dtype, count] : schedule_.scratches) {
      fresh.memory.push_back(context_.mailbox.pool().take(count * size_of(dtype)));
      fresh.scratches.emplace_back(fresh.memory.back(), dtype, Memory::kHost);
    }
  }
  chunks_.splice(chunks_.end(), retired_, retired_.begin());
  chunks_.back().planned = plan(begun_);
  chunks_.back().index = begun_++;
  chunks_.back().step = 0;
  chunks_.back().sparse = Sparse(call_.input.dtype());
}

void Execution::retire_chunk() {
  const size_t wanted = chunks_.front().index + lead();
  chunks_.front().maximum.reset();
  chunks_.front().segments.clear();
  if (staging_) staging_->retire(chunks_.front().index);
  retired_.splice(retired_.end(), chunks_, chunks_.begin());
  if (wanted < chunk_count()) give_credit(wanted);
}

void Execution::give_credit(size_t index) {
  const std::vector<Step> planned = plan(index);
  std::vector<int> senders;
  for (const Step& step : steps_of(index, planned)) {
    if (step.action == Action::kReceive && step.runs_in(index)) senders.push_back(step.peer);
  }
  std::sort(senders.begin(), senders.end());
  senders.erase(std::unique(senders.begin(), senders.end()), senders.end());
  for (const int peer : senders)
    context_.mailbox.send(peer, FrameKind::kCredit, number_, index + 1);
}

bool Execution::run_steps(Chunk& chunk) {
  const std::vector<Step>& steps = steps_of(chunk);
  const size_t before = chunk.step;
  for (; chunk.step < steps.size(); ++chunk.step) {
    const Step& step = steps[chunk.step];
    if (step.runs_in(chunk.index) && !run(step, chunk)) break;
  }
  return chunk.step != before;
}

bool Execution::run(const Step& step, Chunk& chunk) {
  if (state_ == kOpening && (step.target.buffer == kOutput || step.streams())) return false;
  if (step.source.buffer == kSparse || step.target.buffer == kSparse) {
    return use_sparse(step, chunk);
  }
  if (step.in_arena()) return use_arena(step, chunk);
  switch (step.action) {
    case Action::kCopy: copy(step, chunk); return true;
    case Action::kSend: return send(step, chunk);
    case Action::kReceive: return receive(step, chunk);
    case Action::kAgree: return state_ != kOpening;
    case Action::kSummarize: make_summary(step, chunk); return true;
    case Action::kNetworkMaximum: return agree_on_summary(step, chunk);
    default: return use_network(chunk);
  }
}

bool Execution::send(const Step& step, const Chunk& chunk) {
  if (state_ == kOpening && bytes_sent_ >= kBytesBeforeVerdict) return false;
  if (chunk.index >= lead() && !context_.mailbox.has_credit(step.peer, number_, chunk.index))
    return false;
  const Slice source = slice(step.source, step, chunk);
  context_.mailbox.send_elements(step.peer, FrameKind::kData, number_, chunk.index, source);
  bytes_sent_ += source.bytes();
  return true;
}

bool Execution::receive(const Step& step, const Chunk& chunk) {
  const Slice target = slice(step.target, step, chunk);
  const Slice left = step.source.count > 0 ? slice(step.source, step, chunk) : target;
  const Dtype carried = step.carried.value_or(target.dtype());
  return context_.mailbox.take(
      step.peer, number_, chunk.index, target.count * size_of(carried),
      [&](const uint8_t* from) { reduce(step, left, {carried, from}, target); });
}

// Between plain receives the order does not matter, so a later one's data may land early too.
uint8_t* Execution::landing_for(int peer, const FrameHeader& header) {
  const auto chunk = std::find_if(chunks_.begin(), chunks_.end(),
                                  [&](const Chunk& each) { return each.index == header.index; });
  if (state_ != kAgreed || header.call != number_ || chunk == chunks_.end()) return nullptr;
  if (!is_on_host(*chunk) || context_.mailbox.has(peer, number_, chunk->index)) return nullptr;
  const std::vector<Step>& steps = steps_of(*chunk);
  for (size_t i = chunk->step; i < steps.size(); ++i) {
    const Step& step = steps[i];
    if (!step.runs_in(chunk->index)) continue;
    if (!step.is_plain_receive()) break;
    if (step.peer != peer) continue;
    return context_.mailbox.clear_for_landing(slice(step.target, step, *chunk), header.size);
  }
  return nullptr;
}

bool Execution::use_arena(const Step& step, const Chunk& chunk) {
  if (!arena_steps_ || !context_.arena) throw std::logic_error("this call has no arena");
  if (step.action == Action::kBarrier) {
    return state_ == kOpening ? hear_verdict() && state_ == kAgreed : context_.arena->pass();
  }
  if (step.action == Action::kPost) {
    arena_steps_->post(slice(step.source, step, chunk), step.target.offset);
  } else if (step.action == Action::kFetch) {
    arena_steps_->fetch(step.peer, step.source.offset, slice(step.target, step, chunk));
  } else if (step.target.buffer == kArena) {
    arena_steps_->reduce_and_post(step, slice(step.source, step, chunk));
  } else {
    arena_steps_->reduce(step, slice(step.source, step, chunk), slice(step.target, step, chunk));
  }
  return true;
}

// These steps follow the sum in the switches. By then the call is agreed, and every host has begun
// the chunk, so a send need not wait.
bool Execution::use_sparse(const Step& step, Chunk& chunk) {
  if (!chunk.sparse.in_use()) return true;
  if (step.action == Action::kReceive) return receive_sparse(step, chunk);
  if (step.action == Action::kSend) {
    send_sparse(step, chunk);
  } else {
    const Slice target = slice(step.target, step, chunk);
    context_.mailbox.reclaim(&target);
    chunk.sparse.scatter(target, step.divisor);
  }
  return true;
}

// The receiver cannot know how many entries there are, so their length in bytes goes first.
void Execution::send_sparse(const Step& step, const Chunk& chunk) {
  Bytes& message = gathered_;
  message.resize(sizeof(uint32_t));
  chunk.sparse.encode(step.source.offset, step.source.count, message);
  store(message.data(), 0, uint32_t(message.size() - sizeof(uint32_t)));
  context_.mailbox.send_bytes(step.peer, FrameKind::kData, number_, chunk.index, message.data(),
                              message.size());
}

bool Execution::receive_sparse(const Step& step, Chunk& chunk) {
  const auto take = [&](size_t bytes, auto use) {
    return context_.mailbox.take(step.peer, number_, chunk.index, bytes, use);
  };
  uint32_t size = 0;
  if (!take(sizeof(size), [&](const uint8_t* from) { size = load<uint32_t>(from); })) return false;
  const auto absorb = [&](const uint8_t* message) {
    chunk.sparse.absorb(step.target.offset, step.target.count, step.combine, message, size);
  };
  // The entries share a frame with their length, so they cannot be still on their way.
  if (size == 0 || take(size, absorb)) return true;
  throw std::runtime_error("a peer's part of a sum is cut short");
}

void Execution::copy(const Step& step, const Chunk& chunk) {
  const Slice source = slice(step.source, step, chunk);
  const Slice target = slice(step.target, step, chunk);
  const uint8_t* from = source.read(gathered_);
  if (step.combine != Combine::kReplace)
    return reduce(step, target, {source.dtype(), from}, target);
  context_.mailbox.overwrite(target, [&](uint8_t* to) {
    convert(source.dtype(), from, target.dtype(), to, target.count, step.divisor);
  });
}

// Only one of the terms can lie in a tensor that has gaps.
void Execution::reduce(const Step& step, const Slice& left, Term right, const Slice& target) {
  context_.mailbox.overwrite(target, [&](uint8_t* to) {
    if (step.combine == Combine::kReplace) return void(std::memcpy(to, right.values, left.bytes()));
    const std::array<Term, 2> terms{{{left.dtype(), left.read(gathered_)}, right}};
    const Dtype accumulator = step.carried ? schedule_.accumulator : target.dtype();
    const Reduction reduction{step.combine, accumulator, target.dtype(), step.divisor};
    reduction(terms.data(), terms.size(), to, target.count);
  });
}

void Execution::make_summary(const Step& step, const Chunk& chunk) {
  const Slice source = slice(step.source, step, chunk);
  context_.mailbox.overwrite(slice(step.summary, step, chunk), [&](uint8_t* summary) {
    codec_for(schedule_.encoding, source.dtype())
        .summarize(source.read(gathered_), source.count, stream().hosts(), summary);
  });
}

// The call waits for the slowest of its first blocks, which have no fresh advice to go by. With one
// leader they all take the same ways, and so meet fewer busy links.
int Execution::first_leader() const { return int(number_ % stream().hosts()); }

bool Execution::agree_on_summary(const Step& step, Chunk& chunk) {
  if (chunk.index == maximized_ && maximized_ <= streamed_ + schedule_.maxima_ahead) {
    const Slice summary = slice(step.target, step, chunk);
    const int leader = chunk.index == 0 ? first_leader() : kInTurns;
    stream().add(chunk.maximum.emplace(Segment::maximum(summary, leader, stream().words())));
    ++maximized_;
  }
  return chunk.maximum && chunk.maximum->finished();
}

// A chunk's steps in the switches start together, and the first of them waits for all.
bool Execution::use_network(Chunk& chunk) {
  const std::vector<Step>& steps = schedule_.steps;
  const size_t maxima_before = std::min(streamed_ + 1 + schedule_.maxima_ahead, schedule_.maxima);
  if (chunk.index == streamed_ && maximized_ >= maxima_before && !stream().has_census_left()) {
    if (streamed_++ == 0) stream().set_window_owner(steps[chunk.step].peer);
    for (size_t i = chunk.step; i < steps.size(); ++i) {
      if (steps[i].streams() && steps[i].runs_in(chunk.index)) add_segment(steps[i], chunk);
    }
  }
  while (!chunk.segments.empty() && chunk.segments.front().finished()) chunk.segments.pop_front();
  return chunk.index < streamed_ && chunk.segments.empty();
}

void Execution::add_segment(const Step& step, Chunk& chunk) {
  const Slice source = slice(step.source, step, chunk);
  const Slice target = slice(step.target, step, chunk);
  const bool adds = step.action != Action::kNetworkBroadcast;
  const Encoding encoding = adds ? schedule_.encoding : Encoding::kVerbatim;
  const Codec& codec = codec_for(encoding, (source.count > 0 ? source : target).dtype());
  const uint8_t* summary = adds ? slice(step.summary, step, chunk).read(gathered_) : nullptr;
  const Terms terms{summary, stream().hosts(), step.divisor};
  Sparse* faint = encoding == Encoding::kGuardedLanes ? &chunk.sparse : nullptr;
  context_.mailbox.reclaim(&target);
  stream().add(chunk.segments.emplace_back(step.action, step.peer, source, target, codec, terms,
                                           stream().words(), faint));
}

Stream& Execution::stream() const {
  if (stream_ == nullptr) throw std::logic_error("no switch aggregates for this communicator");
  return *stream_;
}

Slice Execution::slice(const Span& span, const Step& step, const Chunk& chunk) const {
  if (span.buffer >= kScratch) {
    return {&chunk.scratches.at(span.buffer - kScratch), span.offset, span.count};
  }
  const Span moved = step.in_chunk(span, chunk.index);
  if (staging_) return staging_->slice(moved, chunk.index);
  return {span.buffer == kInput ? &call_.input : &call_.output, moved.offset, span.count};
}

}  // namespace wiresum
