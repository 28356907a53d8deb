#include "fast.hpp"

#include <algorithm>

namespace wiresum {
namespace {

// How many times a rail's load a rank sends in a chunk to the ranks of its own host together.
constexpr size_t kLocalLoads = 4;

// Each rail's share of the first `amount` elements between two hosts.
class Shares {
 public:
  Shares(uint64_t amount, size_t rails) : least_(amount / rails), longer_(amount % rails) {}
  uint64_t operator[](size_t rail) const { return least_ + (rail < longer_ ? 1 : 0); }

 private:
  uint64_t least_;
  uint64_t longer_;
};

}  // namespace

FastPlanner::FastPlanner(const DeferredPlan& plan, int rank, const Counts& counts)
    : plan_(plan), counts_(counts), rank_(rank), bound_for_(counts.size()) {
  const auto& hosts = plan.hosts;
  size_t rails = counts.size();
  for (size_t host = 0; host < hosts.size(); ++host) {
    rails = std::min(rails, hosts[host].size());
    if (std::count(hosts[host].begin(), hosts[host].end(), rank) > 0) host_ = host;
  }
  const std::vector<int>& own = hosts[host_];
  slot_ = rails * plan.stride;
  local_stride_ = ceil_div(kLocalLoads * plan.sections * plan.stride, own.size());

  for (size_t i = 0; i < 2 * counts.size(); ++i) {
    const bool first = i % counts.size() == 0;
    offsets_.push_back(first ? 0 : offsets_.back() + counts[rank][i - 1] * plan.parts);
  }
  for (const std::vector<int>& other : hosts) {
    outward_.loads.push_back(&other == &own ? Loads() : balance(own, other));
    inward_.loads.push_back(&other == &own ? Loads() : balance(other, own));
  }
  chunks_ = section_ = ceil_div(take_turns(), slot_ * plan.sections);
  for (const int peer : own) {
    const uint64_t longer = std::max(row(rank, peer), row(peer, rank));
    chunks_ = std::max(chunks_, ceil_div(longer, local_stride_));
  }
}

uint64_t FastPlanner::row(int source, int destination) const {
  const uint64_t length = counts_[source][destination] * plan_.parts;
  return length > plan_.longest_short ? length : 0;
}

// Each rank keeps what its rail has room for, starting with the row that needs no redistribution.
FastPlanner::Loads FastPlanner::balance(const std::vector<int>& sources,
                                        const std::vector<int>& destinations) const {
  const size_t rails = std::min(sources.size(), destinations.size());
  uint64_t total = 0;
  for (const int source : sources) {
    for (const int destination : destinations) total += row(source, destination);
  }
  const Shares shares(total, rails);
  Loads loads(rails);
  for (std::vector<Load>& own : loads) own.reserve(2 * destinations.size());
  std::vector<uint64_t> loaded(rails);
  const auto load = [&](size_t rail, Piece& piece) {
    const uint64_t length = std::min(piece.length, shares[rail] - loaded[rail]);
    if (length == 0) return;
    loaded[rail] += length;
    loads[rail].push_back({{piece.source, piece.destination, piece.offset, length}, loaded[rail]});
    piece.offset += length;
    piece.length -= length;
  };

  std::vector<Piece> surplus;
  for (size_t i = 0; i < sources.size(); ++i) {
    for (size_t further = 0; further < destinations.size(); ++further) {
      const int destination = destinations[(i + further) % destinations.size()];
      Piece piece{sources[i], destination, 0, row(sources[i], destination)};
      if (i < rails) load(i, piece);
      if (piece.length > 0) surplus.push_back(piece);
    }
  }
  size_t rail = 0;
  for (Piece& piece : surplus) {
    for (load(rail, piece); piece.length > 0; load(rail, piece)) ++rail;
  }
  return loads;
}

// Notes this host's part in each stage, and returns the length of all.
uint64_t FastPlanner::take_turns() {
  const auto& hosts = plan_.hosts;
  TrafficMatrix traffic(hosts.size());
  for (size_t from = 0; from < hosts.size(); ++from) {
    for (const int source : hosts[from]) {
      for (size_t to = 0; to < hosts.size(); ++to) {
        for (const int destination : hosts[to]) traffic.at(from, to) += row(source, destination);
      }
    }
  }

  std::vector<uint64_t> sent(hosts.size());
  std::vector<uint64_t> received(hosts.size());
  uint64_t time = 0;
  for (Birkhoff stages(std::move(traffic)); stages.left() > 0;) {
    const Stage& stage = stages.next();
    for (const auto& [from, to, amount] : stage.moves) {
      if (from != host_ && to != host_) continue;
      uint64_t& done = from == host_ ? sent[to] : received[from];
      const Turn turn{time, from == host_ ? to : from, done, done + amount};
      (from == host_ ? outward_ : inward_).turns.push_back(turn);
      done += amount;
    }
    time += stage.length;
  }
  return time;
}

// Short stages share a slot, and then a host's turns in them are joined.
void FastPlanner::find_turns(const Direction& direction, uint64_t from, uint64_t until) const {
  const auto is_over = [&](const Turn& turn) { return turn.time + turn.end - turn.begin <= from; };
  turns_.clear();
  for (auto turn = std::partition_point(direction.turns.begin(), direction.turns.end(), is_over);
       turn != direction.turns.end() && turn->time < until; ++turn) {
    const auto is_same = [&](const Turn& earlier) { return earlier.host == turn->host; };
    auto found = std::find_if(turns_.begin(), turns_.end(), is_same);
    if (found == turns_.end()) {
      found = turns_.insert(found, *turn);
      found->begin += from - std::min(from, turn->time);
    }
    found->end = std::min(turn->end, turn->begin + until - turn->time);
  }
}

// Where that burdens no rank more than its rail would, the pieces go straight to their
// destinations.
void FastPlanner::put_on_rails(const Direction& direction, const Turn& turn) const {
  const bool leaves = &direction == &outward_;
  const std::vector<int>& senders = plan_.hosts[leaves ? host_ : turn.host];
  const std::vector<int>& receivers = plan_.hosts[leaves ? turn.host : host_];
  const Loads& loads = direction.loads[turn.host];
  const Shares begins(turn.begin, loads.size());
  const Shares ends(turn.end, loads.size());
  const size_t earlier = cargo_.size();
  uint64_t most = 0;
  for (size_t rail = 0; rail < loads.size(); ++rail) {
    const auto is_over = [&](const Load& load) { return load.end <= begins[rail]; };
    auto load = std::partition_point(loads[rail].begin(), loads[rail].end(), is_over);
    for (uint64_t first = begins[rail]; first < ends[rail]; first = load++->end) {
      Piece piece = load->piece;
      piece.offset += piece.length - (load->end - first);
      piece.length = std::min(ends[rail], load->end) - first;
      cargo_.push_back({piece, senders[rail], receivers[rail]});
      most = std::max(most, bound_for_[piece.destination] += piece.length);
    }
  }
  const bool straight = most <= ceil_div(turn.end - turn.begin, loads.size());
  for (size_t i = earlier; i < cargo_.size(); ++i) {
    bound_for_[cargo_[i].piece.destination] = 0;
    if (straight) cargo_[i].receiver = cargo_[i].piece.destination;
  }
}

// All that leaves this host in a chunk, or all that arrives. Its ranks come to the same list, which
// lasts until the next is asked for.
const std::vector<FastPlanner::Cargo>& FastPlanner::cargo(const Direction& direction,
                                                          size_t chunk) const {
  cargo_.clear();
  for (size_t section = 0; section < plan_.sections && chunk < section_; ++section) {
    const uint64_t from = (section * section_ + chunk) * slot_;
    find_turns(direction, from, from + slot_);
    for (const Turn& turn : turns_) put_on_rails(direction, turn);
  }
  return cargo_;
}

std::vector<Step> FastPlanner::steps(size_t chunk, size_t number) const {
  std::vector<Step> steps;
  steps.reserve(2 * (plan_.hosts[host_].size() + 4 * plan_.sections));
  const auto add = [&](Action action, int peer, Span source, Span target) {
    if (source.count + target.count == 0) return;
    steps.push_back({action, peer, source, target, {}, Combine::kReplace, 1, number, 1, 0});
  };
  const auto send = [&](int peer, Span span) { add(Action::kSend, peer, span, {}); };
  const auto receive = [&](int peer, Span span) { add(Action::kReceive, peer, {}, span); };
  const auto pass_on = [&](int from, int to, const Piece& piece) {
    receive(from, {kScratch, 0, piece.length});
    send(to, {kScratch, 0, piece.length});
  };

  const std::vector<Cargo>& leaving = cargo(outward_, chunk);
  for (const auto& [piece, sender, receiver] : leaving) {
    if (piece.source == rank_ && sender != rank_) send(sender, input(piece));
  }
  for (const auto& [piece, sender, receiver] : leaving) {
    if (sender != rank_) continue;
    piece.source == rank_ ? send(receiver, input(piece)) : pass_on(piece.source, receiver, piece);
  }
  const std::vector<Cargo>& arriving = cargo(inward_, chunk);
  for (const auto& [piece, sender, receiver] : arriving) {
    if (receiver != rank_) continue;
    piece.destination == rank_ ? receive(sender, output(piece))
                               : pass_on(sender, piece.destination, piece);
  }

  const std::vector<int>& own = plan_.hosts[host_];
  for (const int peer : own) {
    const Piece piece = local_piece(rank_, peer, chunk);
    peer == rank_ ? add(Action::kCopy, 0, input(piece), output(piece)) : send(peer, input(piece));
  }
  for (const auto& [piece, sender, receiver] : arriving) {
    if (piece.destination == rank_ && receiver != rank_) receive(receiver, output(piece));
  }
  for (const int peer : own) {
    if (peer != rank_) receive(peer, output(local_piece(peer, rank_, chunk)));
  }
  return steps;
}

FastPlanner::Piece FastPlanner::local_piece(int source, int destination, size_t chunk) const {
  const uint64_t length = row(source, destination);
  const uint64_t offset = std::min(length, chunk * local_stride_);
  return {source, destination, offset, std::min(local_stride_, length - offset)};
}

Span FastPlanner::input(const Piece& piece) const {
  return {kInput, offsets_[piece.destination] + piece.offset, piece.length};
}

Span FastPlanner::output(const Piece& piece) const {
  return {kOutput, offsets_[counts_.size() + piece.source] + piece.offset, piece.length};
}

}  // namespace wiresum
