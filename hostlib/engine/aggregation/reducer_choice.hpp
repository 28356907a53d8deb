// Which reducer sums a batch, and which reducers are alive.
//
// Contributions are summed only where they meet, so all hosts should choose alike. If they do not,
// the block is repaired, and is only late. Each host probes the reducers that have fallen silent,
// and names in its contributions those that it cannot reach. A result has the union of those sets,
// and every host chooses by the newest result, and not by what it knows itself.
#pragma once

#include "job.hpp"

namespace wiresum {

class ReducerChoice {
 public:
  explicit ReducerChoice(const Job& job);

  // Nothing where the batch's leader is to sum it.
  std::optional<uint8_t> choose(uint64_t batch) const;

  // The reducers that do not answer this host, as a set of bits.
  uint64_t unreachable() const { return unreachable_; }

  void heard_from(size_t reducer);
  void note_result(uint64_t sequence, uint64_t avoided);

  // For as long as blocks are unanswered.
  void probe(Time now, Outbox& outbox);
  Time next_probe() const { return next_probe_; }

 private:
  void divide_work();
  void greet(size_t reducer, Outbox& outbox) const;

  const Job& job_;
  uint64_t unreachable_;
  std::vector<int> silent_for_;  // rounds of probes
  Time next_probe_{};
  uint64_t rounds_ = 0;
  size_t last_retried_ = 0;  // of those that are unreachable, which take turns

  uint64_t avoided_;  // by all hosts, as of result `newest_`
  uint64_t newest_ = 0;
  uint64_t share_ = 0;          // of all batches, that reducers sum; in units of 2^-16
  std::vector<uint8_t> turns_;  // the order in which they take those
};

}  // namespace wiresum
