#include "staging.hpp"

#include <algorithm>

namespace wiresum {
namespace {

// Sorts runs and joins those that touch. Returns their elements, which it lays side by side.
size_t join(std::vector<Run>& runs) {
  std::sort(runs.begin(), runs.end(), [](auto& a, auto& b) { return a.first < b.first; });
  std::vector<Run> joined;
  for (const Run& run : runs) {
    if (joined.empty()) {
      joined.push_back({run.first, run.count});
    } else if (Run& last = joined.back(); run.first > last.first + last.count) {
      joined.push_back({run.first, run.count, last.place + last.count});
    } else {
      last.count = std::max(last.count, run.first + run.count - last.first);
    }
  }
  runs = std::move(joined);
  return runs.empty() ? 0 : runs.back().place + runs.back().count;
}

// Of an element that one of these joined runs has.
size_t place_of(size_t element, const std::vector<Run>& runs) {
  const Run& run = *std::prev(std::partition_point(
      runs.begin(), runs.end(), [element](const Run& each) { return each.first <= element; }));
  return run.place + element - run.first;
}

}  // namespace

Staging::Staging(Collective& call, Context& context)
    : call_(call), context_(context), in_place_(call.input.device() == call.output.device()) {
  if (!call.copy_input || !call.input.device()) return;
  const Tensor& input = call.input;
  whole_input_.memory = context.copier->allocate(input.bytes());
  copy(Direction::kToHost, kInput, whole_input_, {{0, input.count()}}, downloading_input_);
  call.input =
      Tensor::flat(whole_input_.memory.get(), input.dtype(), input.count(), Memory::kEngine);
  call.copy_input = in_place_ = false;
}

void Staging::add_chunk(const std::vector<Step>& steps, bool last) {
  const size_t chunk = next_chunk_++;
  const auto note = [&](const Span& span, bool writes) {
    if (span.count == 0 || span.buffer > kOutput || !tensor(span.buffer).device()) return;
    Side& side = open_.sides.at(side_of(span.buffer));
    side.runs.push_back({span.offset, span.count});
    if (writes) side.written.push_back(side.runs.back());
  };
  for (const Step& step : steps) {
    if (!step.runs_in(chunk)) continue;
    note(step.in_chunk(step.source, chunk), false);
    note(step.in_chunk(step.target, chunk), true);
  }
  open_.bytes = 0;
  for (Side& side : open_.sides) {
    open_.bytes += join(side.runs) * size_of(call_.input.dtype());
    join(side.written);
  }
  if (last || open_.bytes >= kCopyBytes) close_slab();
}

// A schedule writes each element of its output before it reads it, so only the input is copied.
void Staging::close_slab() {
  Slab& slab = slabs_.emplace_back(std::exchange(open_, {}));
  slab.end = next_chunk_;
  held_ += slab.bytes;
  const Dtype dtype = call_.input.dtype();
  for (Side& side : slab.sides) {
    if (side.runs.empty()) continue;
    const size_t count = side.runs.back().place + side.runs.back().count;
    side.memory = context_.copier->allocate(count * size_of(dtype));
    side.copy = Tensor::flat(side.memory.get(), dtype, count, Memory::kHost);
    for (Run& run : side.written) run.place = place_of(run.first, side.runs);
  }
  if (const Side& input = slab.sides[kInput]; call_.schedule->reads_input()) {
    copy(Direction::kToHost, kInput, input, input.runs, slab.downloading);
  }
}

void Staging::copy(Direction direction, size_t buffer, const Side& side,
                   const std::vector<Run>& runs, const Count& count) {
  if (runs.empty()) return;
  size_t bytes = 0;
  for (const Run& run : runs) bytes += run.count * size_of(call_.input.dtype());
  *count += bytes;
  context_.copier->start(
      {direction, tensor(buffer).device(), runs, side.memory, [count, bytes] { *count -= bytes; }});
}

const Staging::Slab* Staging::slab_of(size_t chunk) const {
  const auto found = std::partition_point(slabs_.begin(), slabs_.end(),
                                          [chunk](const Slab& each) { return each.end <= chunk; });
  return found == slabs_.end() ? nullptr : &*found;
}

bool Staging::holds(size_t chunk) const {
  const Slab* slab = slab_of(chunk);
  return slab != nullptr && *slab->downloading + *downloading_input_ == 0;
}

Slice Staging::slice(const Span& span, size_t chunk) const {
  const Side& side = slab_of(chunk)->sides.at(side_of(span.buffer));
  if (span.count == 0 || !side.copy) return {&tensor(span.buffer), span.offset, span.count};
  return {&*side.copy, place_of(span.offset, side.runs), span.count};
}

void Staging::retire(size_t chunk) {
  const Slab& slab = slabs_.front();
  if (chunk + 1 < slab.end) return;
  reclaim(slab);
  const Side& output = slab.sides.at(side_of(kOutput));
  copy(Direction::kToDevice, kOutput, output, output.written, uploading_);
  held_ -= slab.bytes;
  slabs_.pop_front();
}

// Frames that have not left yet may still borrow from the slab.
void Staging::reclaim(const Slab& slab) {
  for (const Side& side : slab.sides) {
    if (!side.copy) continue;
    const Slice whole{&*side.copy, 0, side.copy->count()};
    context_.mailbox.reclaim(&whole);
  }
}

Staging::~Staging() {
  for (const Slab& slab : slabs_) reclaim(slab);
}

}  // namespace wiresum
