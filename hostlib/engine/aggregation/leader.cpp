#include "leader.hpp"

#include <algorithm>

namespace wiresum {
namespace {

// In a large job, a guess at who is missing that has failed so often is given up.
constexpr int kMostGuesses = 4;

}  // namespace

const Packet* Leader::add_own(uint64_t sequence, Packet contribution, std::optional<Packet> result,
                              Time now) {
  Block& block = blocks_[sequence];
  block.result = std::move(result);
  block.tally.add_own(std::move(contribution));
  return finish(block, now);
}

const Packet* Leader::add(uint64_t sequence, Packet part, Time now) {
  const Header header = part.header();
  const Roster& roster = *job_.roster;
  const std::optional<int> sender = roster.sender(header);
  const bool is_own =
      roster.is_exact() ? (header.contributors & roster.mark(job_.rank)) != 0 : sender == job_.rank;
  // Only damage makes a repair of several hosts, or a bypass where there is no switch.
  if (sequence < forgotten_ || is_own || (header.kind == Kind::kRepair && !sender) ||
      (header.kind == Kind::kBypass && job_.leaves.empty())) {
    ++counters_.discarded;
    return nullptr;
  }

  Block& block = blocks_[sequence];
  note_way(block, header);
  // Also one that repairs have made needless shows how long the leader should have waited.
  if (header.kind == Kind::kContribution && header.operation() == Operation::kSum) {
    if (!block.first_partial) block.first_partial = now;
    congestion_.incomplete().note(now - *block.first_partial, congestion_.timeout());
  }
  const bool used = !block.sum && (header.kind == Kind::kRepair && sender
                                       ? block.tally.add_repair(std::move(part), *sender, roster)
                                       : block.tally.add_partial(std::move(part), roster));
  if (used) return finish(block, now);
  ++counters_.discarded;
  return nullptr;
}

// Even a part that cannot be used tells where somebody waits for the result.
void Leader::note_way(Block& block, const Header& part) {
  const bool in_switches = job_.reducers.empty();
  if (part.kind == Kind::kBypass) {
    ++counters_.collisions;
    block.collisions[part.collided_at()] |= part.collided_port();
  } else if (part.kind == Kind::kContribution || (in_switches && (part.flags & kUntraced) == 0)) {
    if (in_switches || part.uplink < job_.reducers.size()) block.tree = part.uplink;
  } else if (const std::optional<int> rank = job_.roster->sender(part);
             rank && std::count(block.untraced.begin(), block.untraced.end(), *rank) == 0) {
    block.untraced.push_back(*rank);
  }
}

const Packet* Leader::finish(Block& block, Time now) {
  block.sum = block.tally.finish(*job_.roster);
  if (!block.sum) return nullptr;
  block.completed = now;
  block.sum->header().flags = (block.requested && block.tally.needed_repairs() ? kRepaired : 0) |
                              (block.collisions.empty() ? 0 : kCollided);
  distribute(block);
  return &*block.sum;
}

void Leader::distribute(const Block& block) {
  if (block.tree && job_.reducers.empty()) {
    send(block, Kind::kResult, job_.own_leaf(), kNoUplink);
  } else if (block.tree) {
    send(block, Kind::kResult, job_.reducer(*block.tree), *block.tree);
  }
  for (const auto& [id, ports] : block.collisions) {
    const Destination to = job_.switch_with(id);
    const uint64_t turn = counters_.restorations++;
    send(block, Kind::kRestoration, to, advice_.uplink_to_switch(to.address, turn), ports);
  }
  for (const int rank : block.untraced) {
    send(block, Kind::kReply, job_.host(rank), advice_.uplink(rank), advice_.calm(rank));
  }
}

void Leader::send(const Block& block, Kind kind, Destination to, uint8_t uplink, uint64_t ports) {
  if (!block.sum) return;
  Packet packet = block.result ? *block.result : *block.sum;
  Header& header = packet.header();
  header.kind = kind;
  header.uplink = uplink;
  header.flags = block.sum->header().flags;
  header.number = uint16_t(congestion_.window());
  header.ports = job_.reducers.empty() ? ports : block.sum->header().ports;
  post(outbox_, to, std::move(packet).bytes());
}

void Leader::answer(uint64_t sequence, int rank, Time crossing, Time now) {
  const auto block = blocks_.find(sequence);
  if (block == blocks_.end() || !block->second.sum) return;
  // A maximum is too short and too urgent to mind an answer too many.
  const bool is_sum = block->second.sum->header().operation() == Operation::kSum;
  if (is_sum && block->second.completed > now - crossing) return;
  // Where hundreds ask at once, their replies wait for longer than they take to ask again.
  Time& on_its_way = block->second.replied[rank];
  if (now < on_its_way) return;
  on_its_way = now + job_.flow.block_time * outbox_.size();
  ++counters_.repairs;
  send(block->second, Kind::kReply, job_.host(rank), advice_.uplink(rank), advice_.calm(rank));
}

std::vector<int> Leader::missing(uint64_t sequence, int asked) const {
  return blocks_.at(sequence).tally.missing(*job_.roster, job_.rank, asked >= kMostGuesses);
}

void Leader::request(uint64_t sequence, int rank) {
  blocks_.at(sequence).requested = true;
  ++counters_.requests;
  post(outbox_, job_.host(rank),
       job_.question(Kind::kRequest, sequence, kNoUplink, advice_.calm(rank)));
}

void Leader::forget_before(uint64_t sequence) {
  forgotten_ = std::max(forgotten_, sequence);
  blocks_.erase(blocks_.begin(), blocks_.lower_bound(forgotten_));
}

}  // namespace wiresum
