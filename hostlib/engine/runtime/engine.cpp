#include "engine.hpp"

#include <cfenv>
#include <csignal>
#include <cstdlib>

namespace wiresum {
namespace {

using namespace std::chrono_literals;

// How long the last frames may take to arrive, once the communicator has failed. It covers two of
// TCP's retransmissions, which Linux makes after 200 and 600 ms at the earliest.
constexpr Time kLinger = 1s;

// The kernel wakes nobody for an acknowledgement, so closing looks for the last ones this often.
constexpr Time kFlushingTick = 5ms;

constexpr size_t kReadBuffer = 16 << 10;

// It holds the scratch of the chunks under way, and as much again in frames.
constexpr size_t kPooledBytes = 4 << 20;

// A turn that has work left, in the arena or on one connection, still stops to look at the others.
constexpr Time kLongestTurn = 2ms;

// A look at a barrier takes about a nanosecond, and a yield some hundreds. So a rank whose peers
// run on other cores looks this often before it yields, and if they do not, it has lost little.
constexpr int kLooks = 1000;

// A longer call starts on the engine's thread, so that an asynchronous one returns at once.
bool is_short(const Batch::value_type& entry) {
  constexpr size_t kShort = 128 << 10;
  const auto* start = std::get_if<CollectiveStart>(&entry.second);
  const auto* call = start ? &start->request->call : std::get_if<Collective>(&entry.second);
  return call == nullptr || std::max(call->input.bytes(), call->output.bytes()) <= kShort;
}

bool has_batches(const Jobs& jobs) {
  return std::any_of(jobs.begin(), jobs.end(),
                     [](auto& job) { return job && job->flow.batch_datagrams > 1; });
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
               const Jobs& jobs, int arena)
    : rank_(rank),
      arena_(arena),
      core_(rank, int(links.size()), timeout, jobs, arena_.data()),
      datagrams_(datagrams, has_batches(jobs)),
      poller_(std::make_unique<Poller>(links.size() + 1)),
      wake_(poller_->waker()),
      buffer_(kReadBuffer),
      timeout_(timeout) {
  core_.pool().add_room(kPooledBytes);
  core_.copy_with(*copier_);
  for (int peer = 0; peer < int(links.size()); ++peer) {
    connections_.emplace_back(peer, open_channel(links[peer], rank < peer, core_.counters()),
                              core_.pool());
    busy_.insert(peer);
  }
  send();
  thread_ = std::thread([this] { serve(); });
}

// NOLINTNEXTLINE(bugprone-exception-escape): `close` makes only a transition that is in the table
Engine::~Engine() {
  // A forked child may have inherited the mutex locked. It has no such thread, and one of its own
  // may have the same handle, so that is overwritten without a join or a detach.
  if (getpid() != process_) {
    new (&thread_) std::thread;
    new (&copier_) std::unique_ptr<CopyThread>;
    return;
  }
  fail({Status::kBroken, {}, {"a rank dropped its communicator"}});
  close();
  if (thread_.joinable()) thread_.join();
}

void Engine::record_in(int record, int trace, int process) {
  const std::lock_guard driving(driving_);
  recorder_.open(record, trace, process);
}

void Engine::submit(Batch batch, const std::optional<Threshold>& ready) {
  const bool here = std::all_of(batch.begin(), batch.end(), is_short);
  {
    const std::lock_guard lock(mutex_);
    for (auto& [ticket, call] : batch) admit(ticket, call);
    if (ready && !ready->reached()) {
      pending_.add(*ready, std::move(batch));
      ready->trigger->call_at(ready->value, wake_);
      return;
    }
    std::move(batch.begin(), batch.end(), std::back_inserter(submitted_));
  }
  here ? take_turn_or_wake(false) : wake_();
}

// In the arena no message comes that would wake the thread, so the cost of a takeover is saved.
bool Engine::run(uint64_t ticket, Call call, Time timeout) {
  std::optional<Takeover> takeover;
  if (!has_arena_) takeover.emplace(*this);
  {
    const std::lock_guard lock(mutex_);
    admit(ticket, call);
    submitted_.emplace_back(ticket, std::move(call));
  }
  take_turn_or_wake(true);
  if (!wait(ticket, timeout, Time::zero())) return false;
  const std::lock_guard lock(mutex_);
  Outcomes& outcomes = unfinished_.outcomes();
  const bool done = !outcomes.empty() && outcomes.back().first == ticket &&
                    outcomes.back().second.status == Status::kDone;
  if (done) outcomes.pop_back();
  return done;
}

// Its caller holds `mutex_`.
void Engine::admit(uint64_t ticket, Call& call) {
  if (state_ != kOpen) throw std::invalid_argument("the communicator is closed");
  const auto own = overrides_.find(std::this_thread::get_id());
  const Time timeout = own != overrides_.end() ? own->second : timeout_;
  unfinished_.add(ticket, call, timeout);
  if (auto* collective = std::get_if<Collective>(&call)) collective->timeout = timeout;
}

void Engine::take_turn_or_wake(bool spins) {
  const std::unique_lock driving(driving_, std::try_to_lock);
  driving ? turn({}, spins) : wake_();
}

void Engine::set_timeout(Time timeout) {
  const std::lock_guard lock(mutex_);
  timeout_ = timeout;
}

void Engine::override_timeout(std::optional<Time> timeout) {
  const std::lock_guard lock(mutex_);
  overrides_.erase(std::this_thread::get_id());
  if (timeout) overrides_.emplace(std::this_thread::get_id(), *timeout);
}

Time Engine::timeout() {
  const std::lock_guard lock(mutex_);
  return timeout_;
}

bool Engine::wait(uint64_t ticket, Time timeout, Time waited) {
  std::unique_lock lock(mutex_);
  const auto done = [&] { return !unfinished_.has(ticket); };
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
  if (timeout > Time::zero() || unfinished_.is_delivering(ticket)) {
    unfinished_.note_wait(ticket, began - waited);
    wake_();
  }
  return false;
}

void Engine::drive(uint64_t ticket, Time until) {
  const bool spins =
      ticket >= UnfinishedCalls::kFirstQueueTicket;  // a queue's thread has nothing else to do
  const Takeover takeover(*this);
  const std::lock_guard driving(driving_);
  while (!finished(ticket) && monotonic() < until) turn(poller_->wait(until - monotonic(), spins));
}

Engine::Takeover::Takeover(Engine& engine) : engine_(engine) {
  const std::lock_guard lock(engine.mutex_);
  if (engine.takeovers_++ == 0 && engine.poller_) engine.poller_->mute(true);
}

Engine::Takeover::~Takeover() {
  const std::lock_guard lock(engine_.mutex_);
  if (--engine_.takeovers_ == 0 && engine_.poller_) engine_.poller_->mute(false);
}

bool Engine::finished(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  return !unfinished_.has(ticket);
}

Outcomes Engine::take_outcomes() {
  const std::lock_guard lock(mutex_);
  return std::exchange(unfinished_.outcomes(), {});
}

Outcome Engine::take_outcome(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  return unfinished_.take_kept(ticket);
}

void Engine::fail(Outcome failure) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  wake_();
}

void Engine::close() {
  const std::lock_guard lock(mutex_);
  if (state_ == kOpen) state_.move_to(kClosing);
  wake_();
}

bool Engine::wait_closed(Time timeout) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, timeout, [&] { return state_ == kClosed; })) return false;
  if (thread_.joinable()) thread_.join();
  return true;
}

void Engine::decide_at_exit(Outcome failure) {
  using Undecided = std::pair<Engine*, Outcome>;
  const auto decide = [](int status, void* argument) {
    const std::unique_ptr<Undecided> undecided(static_cast<Undecided*>(argument));
    Engine& engine = *undecided->first;
    if (engine.process_ != getpid()) return;
    if (status != 0) engine.fail(undecided->second);
    while (!engine.wait_closed(1s)) continue;
  };
  on_exit(decide, new Undecided(this, std::move(failure)));
}

Engine::Snapshot Engine::snapshot() {
  const std::lock_guard lock(mutex_);
  return snapshot_;
}

void Engine::serve() {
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

void Engine::turn(const std::vector<size_t>& readable, bool spins) {
  if (!poller_) return;  // it has shut down
  const DefaultArithmetic arithmetic;
  Time now{};
  try {
    take_calls();
    unread_.insert(readable.begin(), readable.end());
    for (const Time began = monotonic();;) {
      for (auto source = unread_.begin(); source != unread_.end();) {
        source = receive(*source) ? unread_.erase(source) : std::next(source);
      }
      collect_copies();
      now = monotonic();
      core_.advance(now);
      send();
      if (!goes_on(now - began, spins)) break;
    }
    poller_->wake_at(std::min(core_.deadline(), recorder_.look(now)));
  } catch (const std::exception& error) {
    core_.fail({Status::kBroken, {}, {error.what()}});
  }
  publish();
  recorder_.end_turn(now);
  if (core_.closed()) flush_last_frames();
  // The last two steps may have left more to send, or a failure to report.
  if (!core_.borrowing_frames().empty() || !core_.outcomes().empty() || !unread_.empty()) wake_();
}

bool Engine::goes_on(Time lasted, bool spins) {
  if (!unread_.empty() && core_.outcomes().empty() && lasted < kLongestTurn) return true;
  const Arena* arena = core_.watched_arena();
  if (arena != nullptr && lasted > kLongestTurn) {
    wake_();
    return false;
  }
  if (arena != nullptr && spins) {
    for (int look = 0; look < kLooks; ++look) {
      if (arena->all_came()) return true;
    }
    if (spinner_.spin([arena] { return arena->all_came(); })) return true;
  }
  return core_.send_more();
}

void Engine::flush_last_frames() {
  const std::lock_guard lock(mutex_);
  const Time now = monotonic();
  if (state_ == kClosing) {
    state_.move_to(kFlushing);
    flushing_since_ = now;
    for (int peer = 0; peer < int(connections_.size()); ++peer) deliveries_.sent_to(peer);
    unfinished_.begin_last_delivery(timeout_);
  }
  unfinished_.watch_last_delivery(flushing_since_);
  if (core_.failure() && !linger_until_) linger_until_ = now + kLinger;
  const bool waits = unfinished_.any_delivering() || unfinished_.any_copying();
  poller_->wake_at(waits ? now + kFlushingTick : now);
}

bool Engine::may_hang_up() {
  const std::lock_guard lock(mutex_);
  if (state_ != kFlushing || unfinished_.any_copying()) return false;
  return !unfinished_.any_delivering() || (linger_until_ && monotonic() >= *linger_until_);
}

void Engine::shut_down() {
  copier_->stop();
  connections_.clear();
  datagrams_.close();
  arena_.unmap();
  core_.pool() = {};
  buffer_ = Bytes();
  const std::lock_guard lock(mutex_);
  poller_.reset();
  unfinished_.end_all({Status::kBroken, {}, {"it has been closed"}});
  recorder_.close();
  state_.move_to(kClosed);
  changed_.notify_all();
}

void Engine::take_calls() {
  const std::lock_guard lock(mutex_);
  const Time now = monotonic();
  if (failure_) core_.fail(*failure_);
  Batch due = pending_.take_due();
  start(due, now);
  start(submitted_, now);
  if (state_ != kOpen) core_.close(timeout_, now);
}

void Engine::start(Batch& batch, Time now) {
  for (auto& [ticket, call] : std::exchange(batch, {})) {
    unfinished_.start(ticket);
    const CallSummary* summary = core_.submit(ticket, std::move(call), now);
    if (summary != nullptr) recorder_.begin(ticket, *summary, now);
  }
}

void Engine::collect_copies() {
  if (auto failure = copier_->collect([this](const Copy& copy) { core_.copied(copy); })) {
    core_.fail(loss_of_this_rank(std::move(*failure)));
  }
}

// Returns whether it has read all that was there.
bool Engine::receive(size_t source) {
  if (source == connections_.size()) {
    datagrams_.drain(core_.counters(), [this](Destination, const uint8_t* data, size_t size) {
      core_.receive(data, size, monotonic());
    });
    return true;
  }
  busy_.insert(source);
  const auto deliver = [this](Frame frame) {
    // A ready send is refused unless its receive has started, which may have happened in this turn.
    if (frame.header.kind == FrameKind::kReadyPiece) take_calls();
    core_.receive(std::move(frame), monotonic());
  };
  const auto landing_for = [this, source](const FrameHeader& header) {
    return core_.landing_for(int(source), header);
  };
  const auto drained = connections_[source].drain(buffer_, {landing_for, deliver});
  if (drained == Connection::Drained::kEnded) core_.disconnected(int(source), monotonic());
  return drained != Connection::Drained::kSome;
}

void Engine::send() {
  for (Frame& frame : core_.borrowing_frames()) {
    const size_t peer = frame.peer;
    connections_.at(peer).enqueue(std::move(frame));
    deliveries_.sent_to(int(peer));
    busy_.insert(peer);
  }
  core_.borrowing_frames().clear();
  for (const size_t peer : busy_) connections_[peer].flush();
  for (auto peer = busy_.begin(); peer != busy_.end();) {
    const Connection& connection = connections_[*peer];
    deliveries_.check(int(*peer));
    poller_->watch(*peer, connection.interest());
    peer = connection.sending() ? std::next(peer) : busy_.erase(peer);
  }
  datagrams_.flush(core_.datagrams(), core_.counters());
  poller_->watch(connections_.size(), datagrams_.interest(core_.datagrams()));
}

void Engine::publish() {
  if (!core_.outcomes().empty()) core_.reclaim();
  std::unique_lock lock(mutex_);
  snapshot_ = {core_.counters(), core_.window(), core_.detector().active()};
  if (!unfinished_.advance()) return;
  lock.unlock();
  changed_.notify_all();
}

}  // namespace wiresum
