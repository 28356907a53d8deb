// What people are told about a call: in a timeout's message, in the record of calls, and in traces.
#pragma once

#include <algorithm>
#include <string_view>

#include "call.hpp"

namespace wiresum {

// A text that needs no allocation, and so can lie in shared memory. A longer one is cut short.
template <uint8_t Room>
class ShortText {
 public:
  void assign(std::string_view text) { size_ = uint8_t(text.copy(letters_, Room)); }
  std::string_view view() const { return {letters_, std::min(size_, Room)}; }

 private:
  uint8_t size_ = 0;
  char letters_[Room]{};
};

enum class CallKind : uint8_t { kCollective, kPersistent, kSend, kReceive };

struct CallSummary {
  // Fills in all but the number. Returns false for what is no call of the program's, as a Flush.
  bool read(const Call& call);

  // Such as "allreduce with 1,000 float32, op=sum, algorithm=auto", or "send of 4 int8 to rank 1".
  std::string title() const;

  // The same with its number, if it has one that all ranks share.
  std::string numbered_title() const;

  uint64_t number = 0;  // from 1, among the plain collectives or else among all other calls
  uint64_t inputs = 0;  // elements
  uint64_t outputs = 0;
  uint64_t bytes = 0;  // of the longer tensor
  uint64_t tag = 0;
  int peer = kAnyRank;
  CallKind kind = CallKind::kCollective;
  ShortText<26> algorithm;
  ShortText<111> digest;
};

// A call passes through these in order, and may skip any.
enum class Phase : uint8_t {
  kQueued,      // behind other collectives
  kOpening,     // until every rank has made the call
  kMoving,      // its steps run, or it is a send or a receive
  kClosing,     // until every rank has all its results from the switches
  kDelivering,  // it has its outcome, but TCP or a GPU still needs this process
};
constexpr size_t kPhases = 5;

constexpr std::string_view name_of(Phase phase) {
  constexpr std::string_view kNames[kPhases] = {"queued", "opening round", "moving data",
                                                "closing round", "delivering"};
  return kNames[size_t(phase) % kPhases];
}

// Is told as each collective enters a phase. A driver that traces gives the core one.
class PhaseObserver {
 public:
  virtual ~PhaseObserver() = default;
  virtual void entered(uint64_t ticket, Phase phase) = 0;
};

// How far a call that is under way has come.
struct CallProgress {
  uint64_t ticket;
  Phase phase;
  size_t chunks_done = 0;
  size_t chunks = 0;           // zero for a send or a receive
  std::vector<int> awaited{};  // the ranks that it needs more from
};

}  // namespace wiresum
