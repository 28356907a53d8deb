#include "unfinished_calls.hpp"

#include "spinner.hpp"

namespace wiresum {
namespace {

// A call may return while the kernel still has so many of its bytes for a peer, since waiting would
// cost a short call a round trip. They are lost only if the process ends, and the peer writes to
// it before they have arrived. A peer that waits in a collective writes nothing but a late probe.
// One that receives may write at any time, so a send leaves only what TCP's first window carries.
// A longer send has to wait for a round trip anyway, and leaves nothing.
size_t left_to_kernel(const Call& call) {
  constexpr size_t kFirstWindow = 12 << 10;
  if (peers_of(call).collective) return 64 << 10;
  const auto* transfer = std::get_if<Transfer>(&call);
  return transfer != nullptr && transfer->tensor.bytes() > kFirstWindow ? 0 : kFirstWindow;
}

}  // namespace

void UnfinishedCalls::add(uint64_t ticket, const Call& call, Time timeout) {
  const Peers peers = peers_of(call);
  const bool delivers = ticket < kFirstQueueTicket || std::holds_alternative<Flush>(call);
  Unfinished unfinished{peers, timeout, delivers && peers.sending, left_to_kernel(call),
                        device_memory_of(call)};
  for (const auto& memory : unfinished.on_device) memory->timeout = timeout;
  calls_.emplace(ticket, std::move(unfinished));
}

bool UnfinishedCalls::advance() {
  const size_t before = calls_.size();
  Outcomes ended = std::exchange(core_.outcomes(), {});
  ended.insert(ended.begin(), copying_.begin(), copying_.end());
  copying_.clear();
  for (auto& [ticket, outcome] : ended) {
    if (still_copies(ticket, outcome)) {
      recorder_.entered(ticket, Phase::kDelivering);
      copying_.emplace_back(ticket, std::move(outcome));
    } else if (calls_.at(ticket).delivers && !core_.failure()) {
      hold(ticket, std::move(outcome));
    } else {
      conclude(ticket, std::move(outcome));
    }
  }
  for (const auto& [ticket, since] : std::exchange(awaited_, {})) watch(ticket, since);
  release();
  return calls_.size() != before;
}

void UnfinishedCalls::begin_last_delivery(Time timeout) {
  calls_[kLastFrames] = {peers_of(Flush{}), timeout, true, 0};
  start(kLastFrames);
  hold(kLastFrames, {});
}

void UnfinishedCalls::end_all(const Outcome& outcome) {
  while (!calls_.empty()) conclude(calls_.begin()->first, outcome);
}

// A receive succeeds in the core once its data has come, and fails here if that misses its tensor.
bool UnfinishedCalls::still_copies(uint64_t ticket, Outcome& outcome) {
  Unfinished& call = calls_.at(ticket);
  const std::optional<Outcome>& failure = core_.failure();
  bool copies = false;
  for (const auto& memory : call.on_device) {
    if (failure && memory->incomplete && outcome.status == Status::kDone) outcome = *failure;
    if (failure || outcome.status != Status::kDone) memory->cancelled = true;
    copies |= memory->copies > 0;
  }
  if (copies && call.state == kRunning) call.state.move_to(kCopying);
  return copies;
}

void UnfinishedCalls::hold(uint64_t ticket, Outcome outcome) {
  Unfinished& call = calls_.at(ticket);
  // The peer's kernel may delay its acknowledgement by 40 ms, but an answer to a ping carries it.
  for (const int peer : deliveries_.hold(ticket, call.peers.rank, call.slack)) {
    core_.ping(peer, monotonic());
  }
  if (deliveries_.awaited_peer(ticket)) {
    held_.emplace(ticket, std::move(outcome));
    call.state.move_to(kDelivering);
    recorder_.entered(ticket, Phase::kDelivering);
  } else {
    conclude(ticket, std::move(outcome));
  }
}

// After a failure nothing is waited for. A held call has done its part, so it shares the failure
// only if that names the peer that it is held for.
void UnfinishedCalls::release() {
  for (const uint64_t ticket : deliveries_.take_released()) {
    if (auto node = held_.extract(ticket)) conclude(ticket, std::move(node.mapped()));
  }
  const std::optional<Outcome>& failure = core_.failure();
  while (failure && !held_.empty() && held_.begin()->first != kLastFrames) {
    auto node = held_.extract(held_.begin());
    const auto& named = failure->ranks;
    const bool shares =
        std::count(named.begin(), named.end(), deliveries_.awaited_peer(node.key())) > 0;
    conclude(node.key(), shares ? *failure : node.mapped());
  }
}

void UnfinishedCalls::watch(uint64_t ticket, Time since) {
  const Time now = monotonic();
  while (const std::optional<int> peer = deliveries_.awaited_peer(ticket)) {
    if (deliveries_.check(*peer)) core_.detector().moved_with(*peer, now);
    if (deliveries_.awaited_peer(ticket) == peer) break;
  }
  release();
  const auto found = calls_.find(ticket);
  if (found == calls_.end()) return;
  recorder_.awaited(ticket);
  if (found->second.state == kPending || found->second.state == kCopying) return;
  const std::optional<int> peer = deliveries_.awaited_peer(ticket);
  const Peers peers = peer ? Peers{*peer, true} : found->second.peers;
  core_.watch(peers, {since, found->second.timeout}, now);
}

void UnfinishedCalls::conclude(uint64_t ticket, Outcome outcome) {
  calls_.erase(ticket);
  recorder_.end(ticket, outcome.status);
  if (ticket >= kFirstQueueTicket) {
    kept_.emplace(ticket, std::move(outcome));
  } else {
    outcomes_.emplace_back(ticket, std::move(outcome));
  }
}

}  // namespace wiresum
