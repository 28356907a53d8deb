#include "arena_steps.hpp"

namespace wiresum {
namespace {

// A persistent collective runs beside the others, and so could not keep in step with the barriers.
Arena& arena_for(const Collective& call, Context& context) {
  const size_t bytes = call.schedule->extents[kArena] * size_of(call.input.dtype());
  if (!context.arena || call.matched || bytes > Arena::kHalfBytes) {
    throw std::logic_error("no arena can take this call");
  }
  return *context.arena;
}

}  // namespace

ArenaSteps::ArenaSteps(const Collective& call, Context& context)
    : context_(context),
      arena_(arena_for(call, context)),
      dtype_(call.input.dtype()),
      accumulator_(call.schedule->accumulator) {}

void ArenaSteps::post(const Slice& source, size_t offset) {
  std::memcpy(arena_.next_post() + offset * width_, source.read(gathered_), source.bytes());
  context_.counters.bytes_shared += source.bytes();
}

void ArenaSteps::fetch(int peer, size_t offset, const Slice& target) {
  const uint8_t* from = arena_.post_of(peer) + offset * width_;
  target.write(spare_, [&](uint8_t* to) { std::memcpy(to, from, target.bytes()); });
}

void ArenaSteps::reduce(const Step& step, const Slice& own, const Slice& target) {
  target.write(spare_, [&](uint8_t* to) { reduce(step, own, to); });
}

void ArenaSteps::reduce_and_post(const Step& step, const Slice& own) {
  reduce(step, own, arena_.next_post() + step.target.offset * width_);
  context_.counters.bytes_shared += step.target.count * width_;
}

void ArenaSteps::reduce(const Step& step, const Slice& own, uint8_t* to) {
  std::array<Term, Arena::kMostRanks> terms;
  for (int rank = 0; rank < context_.size; ++rank) {
    terms[rank] = {dtype_, arena_.post_of(rank) + step.summary.offset * width_};
  }
  terms[context_.rank].values = own.read(gathered_);
  const Reduction reduction{step.combine, accumulator_, dtype_, step.divisor};
  reduction(terms.data(), context_.size, to, step.source.count);
}

}  // namespace wiresum
