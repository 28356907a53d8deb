#include "engine.hpp"

#include <cfenv>
#include <csignal>

namespace wiresum {
namespace {

using namespace std::chrono_literals;

// How long the last frames may take to leave, once the core has closed.
constexpr Time kLinger = 1s;

constexpr size_t kReadBuffer = 16 << 10;

bool is_short(const Batch::value_type& entry) {
  constexpr size_t kShort = 128 << 10;
  const auto* round = std::get_if<Round>(&entry.second);
  const auto* call =
      round != nullptr ? &round->series->call : std::get_if<Collective>(&entry.second);
  const auto fits = [](const Tensor& t) { return t.count() * size_of(t.dtype()) <= kShort; };
  return call == nullptr || (fits(call->input) && fits(call->output));
}

// A caller's flush-to-zero or rounding mode would change the sums' bits.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    fegetmode(&callers_);
    fesetmode(FE_DFL_MODE);
  }
  ~DefaultArithmetic() { fesetmode(&callers_); }

 private:
  femode_t callers_{};
};

}  // namespace

Engine::Engine(int rank, const std::vector<Link>& links, int datagrams, Time timeout,
               std::optional<Job> job)
    : core_(rank, int(links.size()), timeout, std::move(job)),
      datagrams_(datagrams),
      poller_(links.size() + 1),
      buffer_(kReadBuffer) {
  for (int peer = 0; peer < int(links.size()); ++peer) {
    connections_.emplace_back(peer, open_channel(links[peer], rank < peer, core_.counters()));
    busy_.insert(peer);
  }
  send();
  thread_ = std::thread([this] { run(); });
}

Engine::~Engine() {
  // A forked child has no such thread, and may have inherited the mutex locked.
  if (getpid() != process_) {
    thread_.detach();
    return;
  }
  close(Outcome{Status::kBroken, {}, {"a rank dropped its communicator"}});
  thread_.join();
}

void Engine::submit(Batch batch, const std::optional<Threshold>& after) {
  const bool here = std::all_of(batch.begin(), batch.end(), is_short);
  {
    const std::lock_guard lock(mutex_);
    if (closing_) throw std::invalid_argument("the communicator is closed");
    for (const auto& [ticket, call] : batch) unfinished_.insert(ticket);
    if (after && !after->reached()) {
      deferred_.emplace_back(*after, std::move(batch));
      after->trigger->call_at(after->value, poller_.ringer());
      return;
    }
    std::move(batch.begin(), batch.end(), std::back_inserter(submitted_));
  }
  if (std::unique_lock driving(driving_, std::defer_lock); here && driving.try_lock()) {
    turn({});
  } else {
    poller_.ring();
  }
}

bool Engine::wait(uint64_t ticket, Time patience) {
  std::unique_lock lock(mutex_);
  const auto done = [&] { return unfinished_.count(ticket) == 0; };
  if (done() || patience <= Time::zero()) return done();
  const Time until = monotonic() + patience;
  const auto may_go_on = [&] { return done() || !caller_drives_; };
  if ((may_go_on() || changed_.wait_for(lock, patience, may_go_on)) && !done()) {
    caller_drives_ = true;
    lock.unlock();
    drive(ticket, until);
    lock.lock();
    caller_drives_ = false;
    changed_.notify_all();
  }
  if (done()) return true;
  awaited_.push_back(ticket);
  poller_.ring();
  return false;
}

void Engine::drive(uint64_t ticket, Time until) {
  const bool eager = ticket >= kFirstOwnTicket;  // a queue's thread has nothing else to do
  const Relief relief(*this);
  const std::lock_guard driving(driving_);
  while (!finished(ticket) && monotonic() < until) turn(poller_.wait(until - monotonic(), eager));
}

Engine::Relief::Relief(Engine& engine) : engine_(engine) {
  const std::lock_guard lock(engine.mutex_);
  if (engine.reliefs_++ == 0) engine.poller_.mute(true);
}

Engine::Relief::~Relief() {
  const std::lock_guard lock(engine_.mutex_);
  if (--engine_.reliefs_ == 0) engine_.poller_.mute(false);
}

bool Engine::finished(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  return unfinished_.count(ticket) == 0;
}

Outcomes Engine::take_outcomes() {
  const std::lock_guard lock(mutex_);
  return std::exchange(outcomes_, {});
}

Outcome Engine::take_outcome(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  return std::move(kept_outcomes_.extract(ticket).mapped());
}

void Engine::close(std::optional<Outcome> abort) {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  if (abort) abort_ = std::move(abort);
  poller_.ring();
}

bool Engine::wait_closed(Time patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return closed_; });
}

std::pair<Counters, int> Engine::counters_and_window() {
  const std::lock_guard lock(mutex_);
  return {counters_, window_};
}

void Engine::run() {
  sigset_t all;  // signals are the interpreter's
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (;;) {
    poller_.stand_by();
    const std::lock_guard driving(driving_);
    turn(poller_.wait(Time::zero()));
    if (core_.closed()) return shut_down();
  }
}

void Engine::turn(const std::vector<size_t>& readable) {
  if (connections_.empty()) return;  // it has shut down
  const DefaultArithmetic arithmetic;
  try {
    take_orders();
    for (const size_t source : readable) receive(source);
    do {
      core_.advance(monotonic());
      send();
    } while (core_.send_more());
    poller_.wake_at(core_.deadline());
  } catch (const std::exception& error) {
    core_.fail({Status::kBroken, {}, {error.what()}});
    poller_.ring();
  }
  if (core_.closed()) poller_.ring();
  publish();
}

void Engine::shut_down() {
  const Time until = monotonic() + kLinger;
  send();
  while (monotonic() < until && !busy_.empty()) {
    std::this_thread::sleep_for(1ms);
    send();
  }
  connections_.clear();
  datagrams_.close();
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

void Engine::take_orders() {
  const std::lock_guard lock(mutex_);
  const auto start = [this](Batch& batch) {
    for (auto& [ticket, call] : std::exchange(batch, {})) core_.submit(ticket, std::move(call));
  };
  deferred_.remove_if([&](auto& work) {
    if (work.first.reached()) start(work.second);
    return work.second.empty();
  });
  start(submitted_);
  for (const uint64_t ticket : std::exchange(awaited_, {})) core_.await(ticket, monotonic());
  if (abort_) core_.fail(*abort_);
  if (closing_) core_.close(monotonic());
}

void Engine::receive(size_t source) {
  if (source == connections_.size()) {
    datagrams_.drain(core_.counters(), [this](const uint8_t* data, size_t size) {
      core_.receive(data, size, monotonic());
    });
    return;
  }
  busy_.insert(source);
  const auto deliver = [this](Frame frame) {
    // Its receive may have been started since this turn began.
    if (frame.header.kind == FrameKind::kReadyLoad) take_orders();
    core_.receive(std::move(frame), monotonic());
  };
  if (!connections_[source].drain(buffer_, deliver)) core_.disconnected(int(source), monotonic());
}

void Engine::send() {
  for (Frame& frame : core_.frames()) {
    const size_t peer = frame.peer;
    connections_.at(peer).enqueue(std::move(frame));
    busy_.insert(peer);
  }
  core_.frames().clear();
  for (auto peer = busy_.begin(); peer != busy_.end();) {
    Connection& connection = connections_[*peer];
    connection.flush();
    poller_.watch(*peer, connection.interest());
    peer = connection.sending() ? std::next(peer) : busy_.erase(peer);
  }
  datagrams_.flush(core_.datagrams(), core_.counters());
  poller_.watch(connections_.size(), datagrams_.interest(core_.datagrams()));
}

void Engine::publish() {
  std::unique_lock lock(mutex_);
  counters_ = core_.counters();
  window_ = core_.window();
  if (core_.outcomes().empty()) return;
  for (auto& [ticket, outcome] : std::exchange(core_.outcomes(), {})) {
    unfinished_.erase(ticket);
    if (ticket >= kFirstOwnTicket) {
      kept_outcomes_.emplace(ticket, std::move(outcome));
    } else {
      outcomes_.emplace_back(ticket, std::move(outcome));
    }
  }
  lock.unlock();
  changed_.notify_all();
}

}  // namespace wiresum
