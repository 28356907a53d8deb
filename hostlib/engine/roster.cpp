#include "roster.hpp"

#include <algorithm>

namespace wiresum {
namespace {

using namespace std::chrono_literals;

// A rank may exit as soon as its last call returns, while the others' is still finishing.
constexpr Time kGrace = 500ms;

// How long before the timeout the roll is called, at most.
constexpr Time kRollCallLead = 2s;

}  // namespace

Roster::Roster(int rank, int size, Time timeout) : rank_(rank), timeout_(timeout), peers_(size) {
  peers_.at(rank).releases = true;
}

Time Roster::roll_call_after() const { return timeout_ - std::min(timeout_ / 2, kRollCallLead); }

Time Roster::lost_at(int rank, Time progressed) const {
  const Time since = std::max(peers_.at(rank).disconnected, progressed);
  return since == kNever ? kNever : since + std::min(kGrace, timeout_ / 2);
}

Outcome Roster::loss_of(int rank) const {
  const char* cause = peers_.at(rank).calls ? "it closed its communicator without making this call"
                                            : "its connection ended";
  return {Status::kPeerLost, {rank}, {cause}};
}

// One that is leaving may still receive.
std::optional<Outcome> Roster::obstacle(int rank, bool sending) const {
  if (rank != kAnyRank) {
    const Peer& peer = peers_.at(rank);
    if (peer.disconnected != kNever || (peer.calls && !sending)) return loss_of(rank);
    return {};
  }
  int leaving = 0;
  for (int other = 0; other < size(); ++other) {
    const Peer& peer = peers_[other];
    if (peer.calls ? ++leaving == size() - 1 : peer.disconnected != kNever) return loss_of(other);
  }
  return {};
}

bool Roster::all_release() const {
  return std::all_of(peers_.begin(), peers_.end(), [](const Peer& p) { return p.releases; });
}

}  // namespace wiresum
