#include "recorder.hpp"

#include "spinner.hpp"

namespace wiresum {
namespace {

// Finding out whom a call waits for takes longer than a short call, so it is done only this often.
constexpr Time kBetweenLooks = std::chrono::milliseconds(50);

}  // namespace

void Recorder::open(int record, int trace, int process) {
  if (trace >= 0) trace_.emplace(trace, process);
  const Mapping& mapping = mapping_.emplace(file_.emplace(record));
  if (mapping.size() < sizeof(CallRecord)) throw std::invalid_argument("the record is too short");
  record_ = reinterpret_cast<CallRecord*>(mapping.data());
  core_.observe_with(trace_ ? this : nullptr);
}

void Recorder::close() {
  if (trace_) {
    trace_->write();
    trace_error_ = trace_->error();
  }
  trace_.reset();
  record_ = nullptr;
  mapping_.reset();
  file_.reset();
  open_.clear();
}

void Recorder::begin(uint64_t ticket, const CallSummary& summary, Time now) {
  if (record_ == nullptr) return;
  if (spare_) spare_.key() = ticket;
  OpenCall& open = spare_ ? open_.insert(open_.end(), std::move(spare_))->second : open_[ticket];
  open.call.summary = summary;
  open.call.began = now;
  open.call.ended = {};
  open.call.repairs = 0;
  open.call.state = RecordedCall::kUnderWay;
  open.repairs_before = core_.counters().repairs;
  open.phases = {};
  record_->place_of(summary).change([&](RecordedCall& call) { call = open.call; });
}

void Recorder::entered(uint64_t ticket, Phase phase) {
  const auto found = open_.find(ticket);
  if (found == open_.end()) return;
  Time& entered = found->second.phases[size_t(phase)];
  if (entered == Time::zero()) entered = monotonic();
}

void Recorder::end(uint64_t ticket, Status status) {
  OpenCalls::node_type node = open_.extract(ticket);
  if (!node) return;
  RecordedCall& call = node.mapped().call;
  call.ended = monotonic();
  call.repairs = core_.counters().repairs - node.mapped().repairs_before;
  call.state = status == Status::kDone ? RecordedCall::kDone : RecordedCall::kFailed;
  // A later call may have taken its place in the ring.
  Published<RecordedCall>& place = record_->place_of(call.summary);
  if (place.value().summary.number == call.summary.number) {
    place.change([&](RecordedCall& recorded) {
      recorded.ended = call.ended;
      recorded.repairs = call.repairs;
      recorded.state = call.state;
    });
  }
  if (current_ == ticket) {
    record_->current.change([](CurrentCall& current) { current = {}; });
    current_.reset();
  }
  if (trace_) trace_->add_call(call, node.mapped().phases);
  spare_ = std::move(node);
}

// A receive may be left open for hours, and must not keep the engine's thread awake. While anyone
// waits for it there are turns anyway.
Time Recorder::look(Time now) {
  if (record_ == nullptr) return kNever;
  if (now >= next_look_) {
    next_look_ = now + kBetweenLooks;
    publish_current();
  }
  const bool traces = trace_ && (trace_->is_behind() || !open_.empty());
  return traces || core_.running_ticket() ? next_look_ : kNever;
}

void Recorder::end_turn(Time now) {
  if (!trace_) return;
  trace_->add_repairs(core_.counters());
  trace_->write_if_cheap(now);
}

// That is the call that is waited for, or else the collective that runs, or else the oldest.
std::optional<CallProgress> Recorder::progress_of_current() const {
  if (open_.count(awaited_) != 0) return core_.progress_of(awaited_);
  if (const auto running = core_.running_ticket()) return core_.progress_of(*running);
  if (open_.empty()) return {};
  return core_.progress_of(open_.begin()->first);
}

void Recorder::publish_current() {
  const std::optional<CallProgress> progress = progress_of_current();
  const auto found = progress ? open_.find(progress->ticket) : open_.end();
  if (!progress || found == open_.end()) {
    if (trace_ && trace_->is_behind()) trace_->write();
    return;
  }
  current_ = found->first;
  RecordedCall call = found->second.call;
  call.repairs = core_.counters().repairs - found->second.repairs_before;
  record_->current.change([&](CurrentCall& current) {
    const Time moved = std::max(call.began, core_.detector().active());
    current = {call, moved, progress->chunks_done, progress->chunks, progress->phase, {}};
    for (const size_t rank : progress->awaited) {
      if (rank < CurrentCall::kMostRanks) current.awaited.set(rank);
    }
  });
  if (!trace_) return;
  call.ended = monotonic();
  trace_->write(&call, found->second.phases);
}

}  // namespace wiresum
