#include "queue.hpp"

namespace wiresum {
namespace {

using namespace std::chrono_literals;

// How long `stop` can go unnoticed.
constexpr Time kSlice = 50ms;

// Ends the queue's work.
struct Failure : std::exception {
  explicit Failure(Outcome cause) : outcome(std::move(cause)) {}
  Outcome outcome;
};

void require_done(const Outcome& outcome) {
  if (outcome.status != Status::kDone) throw Failure(outcome);
}

}  // namespace

std::shared_ptr<Queue> Queue::launch(Engine& engine) {
  auto queue = std::make_shared<Queue>(engine);
  std::thread thread([queue] { queue->run(); });
  queue->thread_ = thread.get_id();
  thread.detach();
  return queue;
}

void Queue::enqueue(Step step) {
  {
    const std::lock_guard lock(mutex_);
    if (failure_ || stopped_) return;
    if (std::holds_alternative<Confirm>(step) && !std::exchange(unflushed_, false)) return;
    unflushed_ |= std::holds_alternative<Wait>(step);
    steps_.push_back(std::move(step));
  }
  filled_.notify_one();
}

bool Queue::wait_idle(Time timeout) {
  std::unique_lock lock(mutex_);
  const auto idle = [&] { return steps_.empty(); };
  return timeout <= Time::zero() ? idle() : emptied_.wait_for(lock, timeout, idle);
}

std::optional<Outcome> Queue::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Queue::clear_failure() {
  const std::lock_guard lock(mutex_);
  failure_.reset();
}

bool Queue::is_clear() {
  const std::lock_guard lock(mutex_);
  return steps_.empty() && !failure_;
}

void Queue::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  filled_.notify_one();
}

void Queue::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    filled_.wait(lock, [&] { return stopped_ || !steps_.empty(); });
    if (steps_.empty()) return open_for_good();
    Step& step = steps_.front();
    std::optional<Outcome> failure;
    lock.unlock();
    try {
      require_running();
      std::visit([&](auto& each) { this->perform(each); }, step);
    } catch (const Failure& error) {
      failure = error.outcome;
    } catch (const std::exception& error) {
      failure = Outcome{Status::kFailedStep, {}, {error.what()}};
    }
    if (failure && handoff_) engine_.fail(for_other_calls(*failure));
    lock.lock();
    steps_.pop_front();
    if (failure) {
      failure_ = std::move(failure);
      steps_.clear();
      unflushed_ = !unconfirmed_.empty();
      open_for_good();
    }
    if (!steps_.empty()) continue;
    takeover_.reset();
    emptied_.notify_all();
  }
}

void Queue::require_running() const {
  if (stopped_) throw std::runtime_error("the communicator was closed before the queue had run");
}

void Queue::perform(Start& start) {
  if (!takeover_) takeover_.emplace(engine_);
  Batch batch;
  for (const auto& request : start.requests) {
    // The interpreter checks this first, but an interrupt can make it lose count.
    if (request->ticket) throw std::runtime_error("a request was started again before its wait");
    batch.emplace_back(engine_.new_ticket(), request->call);
  }
  for (size_t i = 0; i < batch.size(); ++i) {
    start.requests[i]->ticket = batch[i].first;
    start.requests[i]->ready = start.ready;
  }
  engine_.submit(std::move(batch), start.ready);
}

void Queue::perform(const Wait& wait) {
  for (const auto& request : wait.requests) {
    const std::optional<uint64_t> ticket = request->ticket;
    if (!ticket) continue;
    if (const auto& ready = request->ready) perform(*ready);
    if (!takeover_) takeover_.emplace(engine_);
    const Outcome outcome = outcome_of(*ticket);
    request->ticket.reset();
    require_done(outcome);
    const auto* start = std::get_if<TransferStart>(&request->call);
    if (start != nullptr && start->request->sending && start->request->ready)
      unconfirmed_.insert(request);
  }
}

void Queue::perform(const Compute& compute) {
  takeover_.reset();
  ++computed_;
  if (const int result = compute.kernel(compute.argument); result != 0) {
    throw std::runtime_error("the queue's compute step " + std::to_string(computed_) +
                             " returned " + std::to_string(result));
  }
}

void Queue::perform(const Add& add) { add.trigger->add(add.amount); }

void Queue::perform(const Threshold& threshold) {
  if (threshold.reached()) return;
  takeover_.reset();
  Trigger& trigger = *threshold.trigger;
  TriggerWatch watch(threshold.value, trigger.value(), monotonic());
  while (!trigger.wait(threshold.value, kSlice)) {
    require_running();
    const Time active = engine_.snapshot().active;
    if (const auto stall = watch.check(trigger.value(), active, engine_.timeout(), monotonic())) {
      throw Failure(*stall);
    }
  }
}

void Queue::perform(const Confirm& /*confirm*/) {
  Batch batch;
  std::vector<uint64_t> tickets;
  for (const auto& request : std::exchange(unconfirmed_, {})) {
    if (request->ticket) continue;  // its own outcome will tell
    const Confirmation confirmation{std::get<TransferStart>(request->call).request};
    batch.emplace_back(tickets.emplace_back(engine_.new_ticket()), confirmation);
  }
  batch.emplace_back(tickets.emplace_back(engine_.new_ticket()), Flush{});
  engine_.submit(std::move(batch), {});
  std::vector<Outcome> outcomes;
  outcomes.reserve(tickets.size());
  for (const uint64_t ticket : tickets) outcomes.push_back(outcome_of(ticket));
  for (const Outcome& outcome : outcomes) require_done(outcome);
}

// The engine's thread takes over only if the stream is not there at once, as behind a kernel.
void Queue::perform(const AwaitStream& await) {
  const Time began = monotonic();
  for (backoff_.reset(); handoff_->reached < await.reached;) {
    const Time waited = monotonic() - began;
    if (waited > 50us) takeover_.reset();
    const Time nap = backoff_.next_nap();
    if (nap == Time::zero()) continue;
    require_running();
    if (const Time timeout = engine_.timeout(); waited > timeout)
      perform(Fail{late_stream(timeout)});
    std::this_thread::sleep_for(nap);
  }
}

void Queue::perform(const ReleaseStream& release) { handoff_->released = release.released; }

void Queue::perform(const Move& move) { std::memcpy(move.to.get(), move.from.get(), move.bytes); }

void Queue::perform(const Fail& fail) { throw Failure(engine_.loss_of_this_rank(fail.why)); }

Outcome Queue::for_other_calls(const Outcome& failure) const {
  if (failure.status == Status::kPeerLost) return failure;
  return engine_.loss_of_this_rank("its queue on a CUDA stream has failed");
}

// A stream compares the difference of two values with zero, so the largest would not do.
void Queue::open_for_good() {
  if (handoff_) handoff_->released = uint64_t{1} << 62;
}

Outcome Queue::outcome_of(uint64_t ticket) {
  const Time began = monotonic();
  while (!engine_.wait(ticket, kSlice, monotonic() - began)) require_running();
  return engine_.take_outcome(ticket);
}

}  // namespace wiresum
