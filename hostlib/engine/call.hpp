// What a rank is asked to do, and how that can end. The caller keeps the tensors' memory alive.
#pragma once

#include <memory>
#include <string>
#include <variant>

#include "schedule.hpp"
#include "tensor.hpp"

namespace wiresum {

// A call that every rank makes, in the same order.
struct Collective {
  std::string digest;  // the ranks must agree on it
  std::shared_ptr<const Schedule> schedule;
  Tensor input;
  Tensor output;
  bool copy_input;               // it overlaps the output in a way that the schedule cannot bear
  std::vector<uint64_t> counts;  // of an alltoallv: to each rank, then from each rank
  bool matched = false;          // the ranks agreed beforehand, so it has no opening round
};

constexpr int kAnyRank = -1;

// A send or a receive.
struct Transfer {
  std::string digest;  // both ends must agree on it
  Tensor tensor;
  bool sending;
  int peer;
  uint64_t tag;
};

// One end of a persistent send and receive.
struct Route {
  Tensor tensor;
  bool sending;
  bool ready;
  int peer;
  uint64_t tag;
  uint64_t number;  // among the sender's routes
};

// A persistent collective.
struct Series {
  Collective call;
  uint64_t key;  // the same on every rank: above zero, and below kSeriesKeys
};

// One start of each.
struct Trip {
  std::shared_ptr<const Route> route;
};
struct Round {
  std::shared_ptr<const Series> series;
};

// Ends once the receiver has taken or refused every trip of a ready send so far.
struct Inquiry {
  std::shared_ptr<const Route> route;
};

using Call = std::variant<Collective, Transfer, Trip, Round, Inquiry>;

enum class Status : uint8_t {
  kDone,
  kMismatch,
  kUnpaired,
  kPeerLost,
  kTimeout,
  kUnready,
  kStalled,
  kFailedStep,
  kBroken
};

// status       ranks               notes
// kDone        a receive's source
// kMismatch                        every rank's digest
// kUnpaired    sender, receiver    what each of the two has in mind
// kPeerLost    the lost one        the cause
// kTimeout     the missing ones
// kUnready     sender, receiver    the tag
// kStalled                         a trigger's threshold, and its value
// kFailedStep                      the cause
// kBroken                          the cause
struct Outcome {
  Status status = Status::kDone;
  std::vector<int> ranks;
  std::vector<std::string> notes;
};

// Outcomes, each with the ticket that its call was submitted under.
using Outcomes = std::vector<std::pair<uint64_t, Outcome>>;

}  // namespace wiresum
