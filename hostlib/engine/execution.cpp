#include "execution.hpp"

namespace wiresum {

bool Execution::advance() {
  bool progressed = false;
  while (!outcome_) {
    while (has_room()) begin_chunk();
    const std::vector<Step>& steps = schedule().steps;
    for (Chunk& chunk : chunks_) {
      for (; chunk.step < steps.size() && run(steps[chunk.step], chunk); ++chunk.step) {
        progressed = true;
        if (outcome_) return true;
      }
    }
    if (has_room()) continue;
    if (!chunks_.empty() && chunks_.front().step < steps.size()) break;

    if (!chunks_.empty()) {
      chunks_.pop_front();
    } else if (phase_ + 1 < call_.schedules.size()) {
      ++phase_;
      begun_ = 0;
    } else {
      outcome_.emplace();
    }
  }
  return progressed;
}

// Chunks that begin together share the links, and the first ends no sooner than the last. So a
// deep pipeline fills only once its first chunk has reached its last step.
bool Execution::has_room() const {
  constexpr size_t kFirstChunks = 4;
  const bool filling = begun_ == kFirstChunks && chunks_.size() == kFirstChunks &&
                       chunks_.front().step + 1 < schedule().steps.size();
  return begun_ < schedule().repeat && chunks_.size() < schedule().depth && !filling;
}

void Execution::begin_chunk() {
  Chunk& chunk = chunks_.emplace_back();
  chunk.tag = next_tag_++;
  chunk.first = std::min(begun_++ * schedule().stride, call_.tensor.count());
  chunk.count = std::min(schedule().stride, call_.tensor.count() - chunk.first);
  chunk.scratch.resize(schedule().scratch * size_of(schedule().accumulator));
}

bool Execution::run(const Step& step, Chunk& chunk) {
  const Tensor& tensor = call_.tensor;
  switch (step.action) {
    case Action::kLoad:
      widen(tensor.dtype(), tensor.read(chunk.first, chunk.count, spare_), schedule().accumulator,
            chunk.scratch.data(), chunk.count);
      return true;
    case Action::kStore:
      tensor.write(chunk.first, chunk.count, spare_, [&](uint8_t* values) {
        narrow(schedule().accumulator, chunk.scratch.data(), tensor.dtype(), values, chunk.count,
               call_.divisor);
      });
      return true;
    case Action::kSend: send(step.peer, {}, step, chunk); return true;
    case Action::kReceive:
      if (const auto body = mail_.take(step.peer, number_, chunk.tag)) {
        BodyReader reader(*body);
        take_in(reader, step.combine, step, chunk);
        return true;
      }
      return false;
    case Action::kOpen:
      return rank_ == 0 ? chair_opening(step, chunk) : attend_opening(step, chunk);
    case Action::kSummarize:
      summarize(tensor.dtype(), tensor.read(chunk.first, chunk.count, spare_), chunk.count, size_,
                chunk.scratch.data());
      return true;
    case Action::kNetworkSum: return sum_in_network(chunk);
  }
  return false;
}

// Rank 0 hears everyone in rank order, so the sum that rides along has one order too.
bool Execution::chair_opening(const Step& step, Chunk& chunk) {
  std::vector<std::string>& digests = chunk.digests;
  if (digests.empty()) digests.push_back(call_.digest);
  while (digests.size() < size_t(size_)) {
    const auto body = mail_.take(int(digests.size()), number_, chunk.tag);
    if (!body) return false;
    BodyReader reader(*body);
    digests.push_back(reader.text());
    if (digests.back() == call_.digest) take_in(reader, step.combine, step, chunk);
  }

  if (std::count(digests.begin(), digests.end(), call_.digest) != size_) {
    outcome_ = Outcome{Status::kMismatch, {}, digests};
  }
  Bytes verdict;
  append_outcome(verdict, outcome_.value_or(Outcome{}));
  for (int peer = 1; peer < size_; ++peer) send(peer, verdict, step, chunk);
  return true;
}

bool Execution::attend_opening(const Step& step, Chunk& chunk) {
  if (chunk.digests.empty()) {
    chunk.digests.push_back(call_.digest);
    Bytes digest;
    append_text(digest, call_.digest);
    send(0, std::move(digest), step, chunk);
  }
  const auto body = mail_.take(0, number_, chunk.tag);
  if (!body) return false;
  BodyReader reader(*body);
  if (Outcome verdict = reader.outcome(); verdict.status == Status::kDone) {
    take_in(reader, Combine::kReplace, step, chunk);
  } else {
    outcome_ = std::move(verdict);
  }
  return true;
}

bool Execution::sum_in_network(Chunk& chunk) {
  if (stream_ == nullptr) throw std::logic_error("no switch aggregates for this communicator");
  if (!chunk.segment && chunk.first == streamed_) {
    const Lanes lanes(call_.tensor.dtype(), chunk.scratch.data(), size_, call_.divisor);
    stream_->add(
        chunk.segment.emplace(call_.tensor, chunk.first, chunk.count, lanes, stream_->words()));
    streamed_ += chunk.count;
  }
  return chunk.segment && chunk.segment->summed();
}

uint8_t* Execution::region(const Step& step, Chunk& chunk) const {
  return chunk.scratch.data() + step.offset * size_of(schedule().accumulator);
}

void Execution::send(int peer, Bytes preface, const Step& step, Chunk& chunk) {
  const uint8_t* data = region(step, chunk);
  preface.insert(preface.end(), data, data + region_bytes(step));
  mail_.send(peer, FrameKind::kData, number_, chunk.tag, std::move(preface));
}

void Execution::take_in(BodyReader& reader, Combine how, const Step& step, Chunk& chunk) const {
  combine(how, schedule().accumulator, region(step, chunk), reader.bytes(region_bytes(step)),
          step.count);
}

}  // namespace wiresum
