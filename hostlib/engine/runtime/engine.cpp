#include "engine.hpp"

#include <cfenv>
#include <csignal>

namespace wiresum {
namespace {

using namespace std::chrono_literals;

// How long the last frames may take to arrive, once the communicator has failed.
constexpr Time kLinger = 1s;

// The kernel wakes nobody for an acknowledgement, so closing looks for the last ones this often.
constexpr Time kLeavingTick = 5ms;

// A call may return while the kernel still has so many of its bytes for a peer, since waiting would
// cost a short call a round start. They are lost only if the process ends, and the peer writes to
// it before they have arrived. A peer that waits in a collective writes nothing but a late probe.
// One that receives may write at any time, so a send leaves only what TCP's first window carries.
size_t left_to_kernel(const Peers& peers) { return peers.collective ? 64 << 10 : 12 << 10; }

constexpr size_t kReadBuffer = 16 << 10;

bool is_short(const Batch::value_type& entry) {
  constexpr size_t kShort = 128 << 10;
  const auto* each = std::get_if<CollectiveStart>(&entry.second);
  const auto* call =
      each != nullptr ? &each->request->call : std::get_if<Collective>(&entry.second);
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
      poller_(std::make_unique<Poller>(links.size() + 1)),
      wake_(poller_->waker()),
      buffer_(kReadBuffer),
      timeout_(timeout) {
  for (int peer = 0; peer < int(links.size()); ++peer) {
    connections_.emplace_back(peer, open_channel(links[peer], rank < peer, core_.counters()));
    busy_.insert(peer);
  }
  send();
  thread_ = std::thread([this] { run(); });
}

Engine::~Engine() {
  // A forked child may have inherited the mutex locked. It has no such thread, and one of its own
  // may have the same handle, so that is overwritten without a join or a detach.
  if (getpid() != process_) {
    new (&thread_) std::thread;
    return;
  }
  fail({Status::kBroken, {}, {"a rank dropped its communicator"}});
  close();
  if (thread_.joinable()) thread_.join();
}

void Engine::submit(Batch batch, const std::optional<Threshold>& after) {
  const bool here = std::all_of(batch.begin(), batch.end(), is_short);
  {
    const std::lock_guard lock(mutex_);
    if (closing_) throw std::invalid_argument("the communicator is closed");
    for (auto& [ticket, call] : batch) {
      const Peers peers = peers_of(call);
      const bool delivers = ticket < kFirstOwnTicket || std::holds_alternative<Flush>(call);
      unfinished_.emplace(ticket, Unfinished{peers, timeout_, delivers && peers.sending});
      if (auto* collective = std::get_if<Collective>(&call)) collective->timeout = timeout_;
    }
    if (after && !after->reached()) {
      pending_.add(*after, std::move(batch));
      after->trigger->call_at(after->value, wake_);
      return;
    }
    std::move(batch.begin(), batch.end(), std::back_inserter(submitted_));
  }
  if (std::unique_lock driving(driving_, std::defer_lock); here && driving.try_lock()) {
    turn({});
  } else {
    wake_();
  }
}

void Engine::set_timeout(Time timeout) {
  const std::lock_guard lock(mutex_);
  timeout_ = timeout;
}

Time Engine::timeout() {
  const std::lock_guard lock(mutex_);
  return timeout_;
}

bool Engine::wait(uint64_t ticket, Time timeout, Time waited) {
  std::unique_lock lock(mutex_);
  const auto done = [&] { return unfinished_.count(ticket) == 0; };
  if (done()) return true;
  const Time began = monotonic();
  const auto may_go_on = [&] { return done() || !caller_drives_; };
  if (timeout > Time::zero() && (may_go_on() || changed_.wait_for(lock, timeout, may_go_on)) &&
      !done()) {
    caller_drives_ = true;
    lock.unlock();
    drive(ticket, began + timeout);
    lock.lock();
    caller_drives_ = false;
    changed_.notify_all();
  }
  if (done()) return true;
  // Even a poll must see that the kernel has delivered a held call's bytes.
  if (timeout > Time::zero() || unfinished_.at(ticket).held) {
    awaited_.emplace_back(ticket, began - waited);
    wake_();
  }
  return false;
}

void Engine::drive(uint64_t ticket, Time until) {
  const bool eager = ticket >= kFirstOwnTicket;  // a queue's thread has nothing else to do
  const Takeover takeover(*this);
  const std::lock_guard driving(driving_);
  while (!finished(ticket) && monotonic() < until) turn(poller_->wait(until - monotonic(), eager));
}

Engine::Takeover::Takeover(Engine& engine) : engine_(engine) {
  const std::lock_guard lock(engine.mutex_);
  if (engine.takeovers_++ == 0 && !engine.closed_) engine.poller_->mute(true);
}

Engine::Takeover::~Takeover() {
  const std::lock_guard lock(engine_.mutex_);
  if (--engine_.takeovers_ == 0 && !engine_.closed_) engine_.poller_->mute(false);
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

void Engine::fail(Outcome failure) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  wake_();
}

void Engine::close() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  wake_();
}

bool Engine::wait_closed(Time timeout) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, timeout, [&] { return closed_; })) return false;
  if (thread_.joinable()) thread_.join();
  return true;
}

Engine::Snapshot Engine::snapshot() {
  const std::lock_guard lock(mutex_);
  return snapshot_;
}

void Engine::run() {
  sigset_t all;  // signals are the interpreter's
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (;;) {
    poller_->stand_by();
    const std::lock_guard driving(driving_);
    turn(poller_->wait(Time::zero()));
    if (may_hang_up()) return shut_down();
  }
}

void Engine::turn(const std::vector<size_t>& readable) {
  if (!poller_) return;  // it has shut down
  const DefaultArithmetic arithmetic;
  try {
    take_orders();
    for (const size_t source : readable) receive(source);
    do {
      core_.advance(monotonic());
      send();
    } while (core_.send_more());
    poller_->wake_at(core_.deadline());
  } catch (const std::exception& error) {
    core_.fail({Status::kBroken, {}, {error.what()}});
  }
  publish();
  if (core_.closed()) take_leave();
  // Those two may have more to send, or a failure to report.
  if (!core_.frames().empty() || !core_.outcomes().empty()) wake_();
}

void Engine::take_leave() {
  const std::lock_guard lock(mutex_);
  const Time now = monotonic();
  if (leaving_ == kNever) {
    leaving_ = now;
    for (int peer = 0; peer < int(connections_.size()); ++peer) deliveries_.sent_to(peer);
    unfinished_.emplace(kFarewell, Unfinished{peers_of(Flush{}), timeout_, true});
    hold(kFarewell, {}, kAnyRank, 0);
  }
  watch(kFarewell, leaving_);
  if (core_.failure()) hang_up_at_ = std::min(hang_up_at_, now + kLinger);
  poller_->wake_at(held_.empty() ? now : now + kLeavingTick);
}

bool Engine::may_hang_up() const {
  return leaving_ != kNever && (held_.empty() || monotonic() >= hang_up_at_);
}

void Engine::shut_down() {
  connections_.clear();
  datagrams_.close();
  buffer_ = Bytes();
  const std::lock_guard lock(mutex_);
  poller_.reset();
  while (!unfinished_.empty()) {
    conclude(unfinished_.begin()->first, {Status::kBroken, {}, {"it has been closed"}});
  }
  closed_ = true;
  changed_.notify_all();
}

void Engine::take_orders() {
  const std::lock_guard lock(mutex_);
  const Time now = monotonic();
  if (failure_) core_.fail(*failure_);
  for (auto& [ticket, call] : pending_.take_due()) core_.submit(ticket, std::move(call), now);
  for (auto& [ticket, call] : std::exchange(submitted_, {})) {
    core_.submit(ticket, std::move(call), now);
  }
  if (closing_) core_.close(timeout_, now);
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
    if (frame.header.kind == FrameKind::kReadyPiece) take_orders();
    core_.receive(std::move(frame), monotonic());
  };
  if (!connections_[source].drain(buffer_, deliver)) core_.disconnected(int(source), monotonic());
}

void Engine::send() {
  for (Frame& frame : core_.frames()) {
    const size_t peer = frame.peer;
    connections_.at(peer).enqueue(std::move(frame));
    deliveries_.sent_to(int(peer));
    busy_.insert(peer);
  }
  core_.frames().clear();
  for (auto peer = busy_.begin(); peer != busy_.end();) {
    Connection& connection = connections_[*peer];
    connection.flush();
    deliveries_.check(int(*peer));
    poller_->watch(*peer, connection.interest());
    peer = connection.sending() ? std::next(peer) : busy_.erase(peer);
  }
  datagrams_.flush(core_.datagrams(), core_.counters());
  poller_->watch(connections_.size(), datagrams_.interest(core_.datagrams()));
}

void Engine::publish() {
  std::unique_lock lock(mutex_);
  snapshot_ = {core_.counters(), core_.window(), core_.detector().active()};
  const size_t before = unfinished_.size();
  for (auto& [ticket, outcome] : std::exchange(core_.outcomes(), {})) {
    if (const Unfinished& call = unfinished_.at(ticket); call.delivers && !core_.failure()) {
      hold(ticket, std::move(outcome), call.peers.peer, left_to_kernel(call.peers));
    } else {
      conclude(ticket, std::move(outcome));
    }
  }
  for (const auto& [ticket, since] : std::exchange(awaited_, {})) watch(ticket, since);
  release();
  if (unfinished_.size() == before) return;
  lock.unlock();
  changed_.notify_all();
}

void Engine::hold(uint64_t ticket, Outcome outcome, int peer, size_t slack) {
  // The answer brings the kernel's acknowledgement, which alone could wait for 40 ms.
  for (const int each : deliveries_.hold(ticket, peer, slack)) core_.ping(each, monotonic());
  if (deliveries_.awaited_peer(ticket)) {
    held_.emplace(ticket, std::move(outcome));
    unfinished_.at(ticket).held = true;
  } else {
    conclude(ticket, std::move(outcome));
  }
}

// After a failure nothing is waited for. A held call has done its part, so it shares the failure
// only if that names the peer that it is held for.
void Engine::release() {
  for (const uint64_t ticket : deliveries_.take_released()) {
    if (auto node = held_.extract(ticket)) conclude(ticket, std::move(node.mapped()));
  }
  const std::optional<Outcome>& failure = core_.failure();
  while (failure && !held_.empty() && held_.begin()->first != kFarewell) {
    auto node = held_.extract(held_.begin());
    const auto& named = failure->ranks;
    const bool shares =
        std::count(named.begin(), named.end(), deliveries_.awaited_peer(node.key())) > 0;
    conclude(node.key(), shares ? *failure : node.mapped());
  }
}

void Engine::watch(uint64_t ticket, Time since) {
  const Time now = monotonic();
  while (const std::optional<int> peer = deliveries_.awaited_peer(ticket)) {
    if (deliveries_.check(*peer)) core_.detector().moved_with(*peer, now);
    if (deliveries_.awaited_peer(ticket) == peer) break;
  }
  release();
  const auto found = unfinished_.find(ticket);
  if (found == unfinished_.end()) return;
  const std::optional<int> awaited_peer = deliveries_.awaited_peer(ticket);
  const Peers peers = awaited_peer ? Peers{false, 0, *awaited_peer, true} : found->second.peers;
  core_.watch(peers, {since, found->second.timeout}, now);
}

void Engine::conclude(uint64_t ticket, Outcome outcome) {
  unfinished_.erase(ticket);
  if (ticket >= kFirstOwnTicket) {
    kept_outcomes_.emplace(ticket, std::move(outcome));
  } else {
    outcomes_.emplace_back(ticket, std::move(outcome));
  }
}

}  // namespace wiresum
