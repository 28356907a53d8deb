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

std::shared_ptr<Queue> Queue::launch(Engine& engine, Time timeout) {
  auto queue = std::make_shared<Queue>(engine, timeout);
  std::thread thread([queue] { queue->run(); });
  queue->thread_ = thread.get_id();
  thread.detach();
  return queue;
}

void Queue::enqueue(Step step) {
  {
    const std::lock_guard lock(mutex_);
    if (failure_ || stopped_) return;
    if (std::holds_alternative<Confirm>(step) && steps_.empty() && unconfirmed_.empty()) return;
    steps_.push_back(std::move(step));
  }
  filled_.notify_one();
}

bool Queue::wait_idle(Time patience) {
  std::unique_lock lock(mutex_);
  const auto idle = [&] { return steps_.empty(); };
  return patience <= Time::zero() ? idle() : emptied_.wait_for(lock, patience, idle);
}

std::optional<Outcome> Queue::take_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, {});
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
    if (steps_.empty()) return;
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
    lock.lock();
    steps_.pop_front();
    if (failure) {
      failure_ = std::move(failure);
      steps_.clear();
    }
    if (!steps_.empty()) continue;
    relief_.reset();
    emptied_.notify_all();
  }
}

void Queue::require_running() const {
  if (stopped_) throw std::runtime_error("the communicator was closed before the queue had run");
}

void Queue::perform(Start& start) {
  if (!relief_) relief_.emplace(engine_);
  Batch batch;
  for (const auto& request : start.requests)
    batch.emplace_back(engine_.new_ticket(), request->call);
  for (size_t i = 0; i < batch.size(); ++i) {
    start.requests[i]->ticket = batch[i].first;
    start.requests[i]->after = start.after;
  }
  engine_.submit(std::move(batch), start.after);
}

void Queue::perform(const Wait& wait) {
  for (const auto& request : wait.requests) {
    const std::optional<uint64_t> ticket = request->ticket;
    if (!ticket) continue;
    if (const auto& after = request->after) perform(*after);
    if (!relief_) relief_.emplace(engine_);
    const Outcome outcome = outcome_of(*ticket);
    request->ticket.reset();
    require_done(outcome);
    const auto* trip = std::get_if<Trip>(&request->call);
    if (trip != nullptr && trip->route->sending && trip->route->ready) unconfirmed_.insert(request);
  }
}

void Queue::perform(const Compute& compute) {
  relief_.reset();
  ++computed_;
  if (const int result = compute.kernel(compute.argument); result != 0) {
    throw std::runtime_error("the queue's compute step " + std::to_string(computed_) +
                             " returned " + std::to_string(result));
  }
}

void Queue::perform(const Add& add) { add.trigger->add(add.amount); }

// Like a call, it goes on for as long as there is progress.
void Queue::perform(const Threshold& threshold) {
  if (threshold.reached()) return;
  relief_.reset();
  Trigger& trigger = *threshold.trigger;
  uint64_t seen = trigger.value();
  for (Time quiet{}; !trigger.wait(threshold.value, kSlice);) {
    require_running();
    quiet = std::exchange(seen, trigger.value()) == trigger.value() ? quiet + kSlice : Time{};
    if (quiet < timeout_) continue;
    throw Failure({Status::kStalled, {}, {std::to_string(threshold.value), std::to_string(seen)}});
  }
}

void Queue::perform(const Confirm& /*confirm*/) {
  Batch batch;
  std::vector<uint64_t> tickets;
  for (const auto& request : std::exchange(unconfirmed_, {})) {
    if (request->ticket) continue;  // its own outcome will tell
    const Inquiry inquiry{std::get<Trip>(request->call).route};
    batch.emplace_back(tickets.emplace_back(engine_.new_ticket()), inquiry);
  }
  if (batch.empty()) return;
  engine_.submit(std::move(batch), {});
  std::vector<Outcome> outcomes;
  outcomes.reserve(tickets.size());
  for (const uint64_t ticket : tickets) outcomes.push_back(outcome_of(ticket));
  for (const Outcome& outcome : outcomes) require_done(outcome);
}

Outcome Queue::outcome_of(uint64_t ticket) {
  while (!engine_.wait(ticket, kSlice)) require_running();
  return engine_.take_outcome(ticket);
}

}  // namespace wiresum
