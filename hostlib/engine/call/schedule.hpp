// What Python plans and the engine runs. wiresum/_planning/schedule.py describes each step.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "accumulate.hpp"
#include "codec.hpp"

namespace wiresum {

enum class Action : uint8_t {
  kCopy,
  kSend,
  kReceive,
  kAgree,
  kSummarize,
  kPost,
  kBarrier,
  kFetch,
  kReduce,
  kNetworkMaximum,
  kNetworkAllreduce,
  kNetworkReduce,
  kNetworkBroadcast,
};

// A step's buffers, by number. Each chunk has its own of those from kSparse on.
constexpr size_t kInput = 0;
constexpr size_t kOutput = 1;
constexpr size_t kArena = 2;
constexpr size_t kSparse = 3;
constexpr size_t kScratch = 4;

struct Span {
  size_t buffer;
  size_t offset;  // elements
  size_t count;
};

struct Step {
  Action action;
  int peer;
  Span source;
  Span target;
  Span summary;
  Combine combine;
  int divisor;
  size_t first;   // chunk
  size_t repeat;  // chunks
  size_t stride;  // elements by which spans of the input and output move on with each

  std::optional<Dtype> carried = std::nullopt;  // by the message, where a receive has a source

  bool runs_in(size_t chunk) const { return chunk >= first && chunk - first < repeat; }

  // One of its spans, where that lies for a chunk that it runs in.
  Span in_chunk(Span span, size_t chunk) const {
    if (span.buffer <= kOutput) span.offset += (chunk - first) * stride;
    return span;
  }

  bool is_plain_receive() const {
    return action == Action::kReceive && combine == Combine::kReplace && target.buffer != kSparse;
  }
  bool in_arena() const { return action >= Action::kPost && action <= Action::kReduce; }
  bool in_network() const { return action >= Action::kNetworkMaximum; }
  bool streams() const { return action >= Action::kNetworkAllreduce; }
};

struct Scratch {
  Dtype dtype;
  size_t count;
};

// Of a "fast" all-to-all, whose listed steps move only the short rows. Lengths are in elements.
struct DeferredPlan {
  std::vector<std::vector<int>> hosts;  // the ranks of each
  size_t parts;                         // elements for each that a caller counts
  size_t longest_short;
  size_t stride;    // what a rail carries in a slot; the first scratch holds that much
  size_t sections;  // of the time line, and so slots in a chunk
};

// The steps run in order for each chunk, `depth` chunks at a time.
struct Schedule {
  // Fills in what follows from the fields. Throws if they make no sense together.
  void derive();

  bool reads_input() const { return extents[kInput] > 0 || deferred_plan; }

  std::vector<Step> steps;
  std::vector<Scratch> scratches;
  size_t depth = 1;
  bool all_to_all_check = false;  // in the opening round
  std::optional<DeferredPlan> deferred_plan;
  Encoding encoding = Encoding::kLanes;  // of sums in the switches
  Dtype accumulator = Dtype::kFloat32;   // of the steps that have two or more terms
  bool at_reducers = false;              // its network steps use reducers, and not switches
  size_t maxima_ahead = 0;               // later chunks, whose maxima go before a chunk's sums
  std::string algorithm;                 // its name, for the record of calls

  // Derived:
  size_t chunks = 0;
  size_t maxima = 0;  // the first so many chunks have one
  bool uses_network = false;
  bool uses_arena = false;
  std::array<size_t, kSparse> extents{};  // the elements that kInput, kOutput and kArena must have
};

}  // namespace wiresum
