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

constexpr size_t kReadBuffer = 64 << 10;

Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace

Engine::Engine(int rank, const std::vector<Link>& links, int datagrams, Time timeout,
               std::optional<Job> job)
    : core_(rank, int(links.size()), timeout, std::move(job)),
      datagrams_(datagrams),
      buffer_(kReadBuffer),
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  for (int peer = 0; peer < int(links.size()); ++peer) {
    connections_.emplace_back(peer, open_channel(links[peer], rank < peer, core_.counters()));
  }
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

void Engine::submit(uint64_t ticket, Call call) {
  std::unique_lock lock(mutex_);
  if (closing_) throw std::invalid_argument("the communicator is closed");
  unfinished_.insert(ticket);
  submitted_.emplace_back(ticket, std::move(call));
  lock.unlock();  // or the engine would wake only to wait for it
  wake();
}

bool Engine::wait(uint64_t ticket, Time patience) {
  std::unique_lock lock(mutex_);
  if (changed_.wait_for(lock, patience, [&] { return unfinished_.count(ticket) == 0; })) {
    return true;
  }
  if (patience > Time::zero()) {
    awaited_.push_back(ticket);
    wake();
  }
  return false;
}

Outcomes Engine::take_outcomes() {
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
  for (auto& [ticket, call] : std::exchange(submitted_, {})) core_.submit(ticket, std::move(call));
  for (const uint64_t ticket : std::exchange(awaited_, {})) core_.await(ticket, now());
  if (abort_) core_.fail(*abort_);
  if (closing_) core_.close(now());
}

void Engine::receive() {
  for (size_t peer = 0; peer < connections_.size(); ++peer) {
    if ((polled_[peer].revents & ~POLLOUT) == 0) continue;
    const auto deliver = [this](Frame frame) { core_.receive(std::move(frame), now()); };
    if (!connections_[peer].drain(buffer_, deliver)) core_.disconnected(int(peer), now());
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
  for (Connection& connection : connections_) connection.flush();
  datagrams_.flush(core_.datagrams(), core_.counters());
}

void Engine::publish() {
  std::unique_lock lock(mutex_);
  counters_ = core_.counters();
  window_ = core_.window();
  if (core_.outcomes().empty()) return;
  for (auto& [ticket, outcome] : std::exchange(core_.outcomes(), {})) {
    unfinished_.erase(ticket);
    outcomes_.emplace_back(ticket, std::move(outcome));
  }
  lock.unlock();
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
