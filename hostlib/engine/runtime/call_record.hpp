// A rank's latest calls, in a file in memory. `wiresum status` reads that through /proc, and so
// needs nothing of the rank, which may be busy, stuck or paused.
//
// Readers take no lock. They copy the file twice, and trust only what is *whole* in both copies and
// has not changed between them.
#pragma once

#include <atomic>
#include <bitset>
#include <type_traits>

#include "summary.hpp"

namespace wiresum {

struct RecordedCall {
  enum State : uint8_t { kUnused, kUnderWay, kDone, kFailed };

  CallSummary summary;
  Time began{};  // on the machine's monotonic clock
  Time ended{};
  uint64_t repairs = 0;  // that this rank made in the meantime, for any call
  State state = kUnused;
};

// The call that holds a rank up, as it was when the engine last looked.
struct CurrentCall {
  static constexpr size_t kMostRanks = 1024;

  RecordedCall call;
  Time moved{};  // when any data last moved
  uint64_t chunks_done = 0;
  uint64_t chunks = 0;
  Phase phase = Phase::kQueued;
  std::bitset<kMostRanks> awaited;
};

template <typename Value>
class Published {
 public:
  static_assert(std::is_trivially_copyable_v<Value>);

  // A reader can see the same half-made change twice only if the writer has been stopped. By then
  // the processor has finished its stores, so only the compiler must keep them in order.
  template <typename Change>
  void change(Change change) {
    changing_ = 1;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    change(value_);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    changing_ = 0;
  }

  const Value& value() const { return value_; }  // for the writer

  // For a reader, given a later copy of this. Null if the value cannot be trusted.
  const Value* if_whole(const Published& again) const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(this);
    const auto* later = reinterpret_cast<const uint8_t*>(&again);
    return changing_ == 0 && std::equal(bytes, bytes + sizeof(*this), later) ? &value_ : nullptr;
  }

 private:
  uint64_t changing_ = 0;
  Value value_;
};

// It starts as zeros.
struct CallRecord {
  static constexpr int kVersion = 1;  // it rises with any change to the layout

  // Plain collectives have a ring to themselves, so that ranks keep the same ones however many
  // sends and receives each makes.
  static constexpr size_t kCollectives = 512;
  static constexpr size_t kOthers = 128;

  Published<RecordedCall>& place_of(const CallSummary& call) {
    const bool is_plain = call.kind == CallKind::kCollective;
    return calls[is_plain ? call.number % kCollectives : kCollectives + call.number % kOthers];
  }

  Published<CurrentCall> current;
  Published<RecordedCall> calls[kCollectives + kOthers];
};

}  // namespace wiresum
