#include "engine.hpp"

#include <sys/eventfd.h>

#include <cfenv>
#include <csignal>
#include <system_error>

namespace wiresum {
namespace {

using namespace std::chrono_literals;

// How long the last frames may take to leave, once the core has closed.
constexpr Time kLinger = 1s;

Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace

Engine::Engine(int rank, const std::vector<int>& connections, int datagrams, Time timeout,
               std::optional<Job> job)
    : core_(rank, int(connections.size()), timeout, std::move(job)),
      datagrams_(datagrams),
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  for (const int fd : connections) connections_.emplace_back(int(connections_.size()), fd);
  if (doorbell_.get() < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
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

uint64_t Engine::submit(Call call) {
  const std::lock_guard lock(mutex_);
  if (closing_) throw std::invalid_argument("the communicator is closed");
  submitted_.push_back(std::move(call));
  wake();
  return calls_++;
}

bool Engine::wait(uint64_t call, Time patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return finished_ > call; });
}

std::vector<Outcome> Engine::take_outcomes() {
  const std::lock_guard lock(mutex_);
  return std::exchange(outcomes_, {});
}

void Engine::close(std::optional<Outcome> abort) {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  if (abort) abort_ = std::move(abort);
  wake();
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
  // Signals are the interpreter's. And a caller's flush-to-zero mode would change the sums' bits.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  std::fesetenv(FE_DFL_ENV);

  Time until = now();
  while (!core_.closed()) {
    sleep(until);
    try {
      take_orders();
      receive();
      core_.advance(now());
      until = core_.deadline();
    } catch (const std::exception& error) {
      core_.fail({Status::kBroken, {}, {error.what()}});
      until = now();
    }
    send();
    publish();
  }

  const auto sending = [](const Connection& connection) { return connection.sending(); };
  until = now() + kLinger;
  while (now() < until && std::any_of(connections_.begin(), connections_.end(), sending)) {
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
  if (polled_.back().revents == 0) return;
  const std::lock_guard lock(mutex_);
  eventfd_t rings = 0;
  eventfd_read(doorbell_.get(), &rings);
  for (Call& call : std::exchange(submitted_, {})) core_.submit(std::move(call));
  if (abort_) core_.fail(*abort_);
  if (closing_) core_.close();
}

void Engine::receive() {
  for (size_t peer = 0; peer < connections_.size(); ++peer) {
    if ((polled_[peer].revents & ~POLLOUT) == 0) continue;
    const auto deliver = [this](Frame frame) { core_.receive(std::move(frame)); };
    if (!connections_[peer].drain(core_.counters(), deliver)) core_.disconnected(int(peer), now());
  }
  if ((polled_[connections_.size()].revents & ~POLLOUT) != 0) {
    datagrams_.drain(core_.counters(), [this](const uint8_t* data, size_t size) {
      core_.receive(data, size, now());
    });
  }
}

void Engine::send() {
  for (Frame& frame : core_.frames()) {
    Connection& connection = connections_.at(frame.peer);
    connection.enqueue(std::move(frame));
  }
  core_.frames().clear();
  for (Connection& connection : connections_) connection.flush(core_.counters());
  datagrams_.flush(core_.datagrams(), core_.counters());
}

void Engine::publish() {
  const std::lock_guard lock(mutex_);
  counters_ = core_.counters();
  window_ = core_.window();
  std::deque<Outcome>& outcomes = core_.outcomes();
  if (outcomes.empty()) return;
  finished_ += outcomes.size();
  std::move(outcomes.begin(), outcomes.end(), std::back_inserter(outcomes_));
  outcomes.clear();
  changed_.notify_all();
}

void Engine::sleep(Time until) {
  polled_.clear();
  for (const Connection& connection : connections_) polled_.push_back(connection.interest());
  polled_.push_back(datagrams_.interest(core_.datagrams()));
  polled_.push_back({doorbell_.get(), POLLIN, 0});
  const Time left = std::max(Time::zero(), until - now());
  const timespec limit{left / 1s, (left % 1s).count()};
  ppoll(polled_.data(), polled_.size(), until == kNever ? nullptr : &limit, nullptr);
}

void Engine::wake() const { eventfd_write(doorbell_.get(), 1); }

}  // namespace wiresum
