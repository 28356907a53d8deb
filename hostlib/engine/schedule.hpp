// What Python plans and the engine runs. wiresum/_schedule.py describes each step.
#pragma once

#include <string>

#include "accumulate.hpp"
#include "tensor.hpp"

namespace wiresum {

enum class Action : uint8_t { kLoad, kStore, kSend, kReceive, kOpen, kSummarize, kNetworkSum };

struct Step {
  Action action;
  int peer;
  size_t offset;  // in the chunk's scratch, in elements
  size_t count;
  Combine combine;
};

// The steps run in order for each of `repeat` chunks of the tensor, `depth` chunks at a time.
struct Schedule {
  std::vector<Step> steps;
  size_t repeat;
  size_t stride;  // tensor elements in a chunk
  size_t depth;
  Dtype accumulator;
  size_t scratch;  // accumulators for each chunk
};

// One collective. Its first schedule holds the opening round, in which digests are compared.
struct Call {
  std::string digest;
  Tensor tensor;
  int divisor;
  std::vector<Schedule> schedules;
};

enum class Status : uint8_t { kDone, kMismatch, kPeerLost, kTimeout, kBroken };

struct Outcome {
  Status status = Status::kDone;
  std::vector<int> ranks;          // who is lost, or missing
  std::vector<std::string> notes;  // every rank's digest after a mismatch; else the cause
};

}  // namespace wiresum
