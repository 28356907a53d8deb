// What a rank is asked to do, and how that can end. The caller keeps the tensors' memory alive.
//
// A *persistent request*, as in MPI, is matched with its peers once and then *started* many times.
// A *round* is one exchange of messages among the ranks of a collective. A call's states are in
// Engine::kCallLife, and those that it has while it runs in Execution or the two kinds of
// Transfers.
#pragma once

#include <memory>
#include <optional>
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
  bool closing_round = false;    // some rank uses the switches; all ranks must agree on it
  std::optional<Time> timeout = std::nullopt;  // if not the communicator's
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
struct PersistentTransfer {
  Tensor tensor;
  bool sending;
  bool ready;  // the sender promises that the receive has started
  int peer;
  uint64_t tag;
  uint64_t number;  // among the sender's requests
};

struct PersistentCollective {
  Collective call;
  uint64_t key;  // the same on every rank: above zero, and below kPersistentKeys
};

struct TransferStart {
  std::shared_ptr<const PersistentTransfer> request;
};
struct CollectiveStart {
  std::shared_ptr<const PersistentCollective> request;
};

// Ends once the receiver has taken or refused every start of a ready send so far.
struct Confirmation {
  std::shared_ptr<const PersistentTransfer> request;
};

// Ends once nothing that was sent so far needs this process any more.
struct Flush {};

using Call =
    std::variant<Collective, Transfer, TransferStart, CollectiveStart, Confirmation, Flush>;

// Whom a call is made with, and so whom the failure detector watches while it is waited for.
struct Peers {
  int rank;  // kAnyRank stands for all of them, or for a receive from any
  bool sending;
  bool collective = false;
  uint64_t key = 0;  // of a persistent collective
};

inline Peers peers_of(const Call& call) {
  const auto of_pair = [](const auto& end) { return Peers{end.peer, end.sending}; };
  if (const auto* transfer = std::get_if<Transfer>(&call)) return of_pair(*transfer);
  if (const auto* start = std::get_if<TransferStart>(&call)) return of_pair(*start->request);
  if (const auto* asked = std::get_if<Confirmation>(&call)) return of_pair(*asked->request);
  const auto* start = std::get_if<CollectiveStart>(&call);
  return {kAnyRank, true, !std::holds_alternative<Flush>(call), start ? start->request->key : 0};
}

// The memory on GPUs that the engine itself copies for a call. A queue's stream copies a start's.
inline std::vector<std::shared_ptr<DeviceMemory>> device_memory_of(const Call& call) {
  std::vector<std::shared_ptr<DeviceMemory>> found;
  const auto add = [&](const Tensor& tensor) {
    if (tensor.device()) found.push_back(tensor.device());
  };
  if (const auto* transfer = std::get_if<Transfer>(&call)) add(transfer->tensor);
  if (const auto* collective = std::get_if<Collective>(&call)) {
    add(collective->input);
    add(collective->output);
  }
  return found;
}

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
// kTimeout     the missing ones    the timeout in seconds, then what each last made, if known
// kUnready     sender, receiver    the tag
// kStalled                         a trigger's threshold, its value, and the timeout in seconds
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
