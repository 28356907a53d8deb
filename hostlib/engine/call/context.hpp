// What all kinds of call share on one rank.
#pragma once

#include "arena.hpp"
#include "copier.hpp"
#include "detector.hpp"
#include "outbox.hpp"

namespace wiresum {

struct Context {
  Context(int own, int ranks) : rank(own), size(ranks), detector(own, ranks, mailbox) {}

  void finish(uint64_t ticket, Outcome outcome = {}) {
    unfinished.erase(ticket);
    outcomes.emplace_back(ticket, std::move(outcome));
  }

  void send_to_others(FrameKind kind, uint64_t call, uint64_t index, const Bytes& body = {}) {
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) mailbox.send(peer, kind, call, index, body);
    }
  }

  const int rank;
  const int size;
  Mailbox mailbox;
  Detector detector;
  std::optional<Arena> arena;
  Copier* copier = nullptr;  // only a driver that has one is given tensors on a GPU
  PhaseObserver* observer = nullptr;
  Outbox outbox;
  Counters counters;
  std::map<uint64_t, Peers> unfinished;  // every call, from its submission until its outcome
  Outcomes outcomes;
};

}  // namespace wiresum
