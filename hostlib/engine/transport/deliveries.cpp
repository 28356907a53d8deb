#include "deliveries.hpp"

namespace wiresum {
namespace {

bool has_passed(const Connection& connection, uint64_t acknowledged, uint64_t bytes, size_t slack) {
  return !connection.open() || (connection.written() >= bytes && acknowledged + slack >= bytes);
}

}  // namespace

std::vector<int> Deliveries::hold(uint64_t ticket, int peer, size_t slack) {
  std::vector<int> to_ask;
  auto each = peer == kAnyRank ? doubtful_.begin() : doubtful_.lower_bound(peer);
  while (each != doubtful_.end() && (peer == kAnyRank || *each == peer)) {
    const Connection& connection = connections_[*each];
    const uint64_t bytes = connection.enqueued();
    if (has_passed(connection, connection.acknowledged(), bytes, slack)) {
      each = doubtful_.erase(each);
      continue;
    }
    lines_[*each].marks.push_back({ticket, bytes, slack});
    held_[ticket].insert(*each);
    if (connection.is_remote() && std::exchange(lines_[*each].asked, bytes) != bytes) {
      to_ask.push_back(*each);
    }
    ++each;
  }
  return to_ask;
}

bool Deliveries::check(int peer) {
  const auto found = lines_.find(peer);
  if (found == lines_.end()) return false;
  const Connection& connection = connections_[peer];
  auto& [marks, acknowledged, asked] = found->second;
  const uint64_t before = std::exchange(acknowledged, connection.acknowledged());
  const bool further = acknowledged != before;
  for (; !marks.empty(); marks.pop_front()) {
    const auto [ticket, bytes, slack] = marks.front();
    if (!has_passed(connection, acknowledged, bytes, slack)) return further;
    std::set<int>& peers = held_.at(ticket);
    peers.erase(peer);
    if (!peers.empty()) continue;
    held_.erase(ticket);
    released_.push_back(ticket);
  }
  lines_.erase(found);
  return further;
}

std::optional<int> Deliveries::awaited_peer(uint64_t ticket) const {
  const auto found = held_.find(ticket);
  return found == held_.end() ? std::nullopt : std::optional(*found->second.begin());
}

}  // namespace wiresum
