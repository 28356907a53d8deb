#include "reducer_choice.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace wiresum {
namespace {

constexpr int kShareBits = 16;

// The order of turns repeats after so many for each reducer, which gives weights to within 3%.
constexpr size_t kTurnsEach = 32;

// A reducer is given up after so many rounds of silence, in all but the first of which it was
// probed. With 1% loss, that happens by chance to one in 10^5.
constexpr int kMostSilent = 4;

// A datagram for a machine that is gone waits three seconds for ARP, and fills the socket's buffer
// meanwhile. So of the reducers that have been given up, only one is tried in so many rounds.
constexpr uint64_t kRoundsBetweenRetries = 5;

}  // namespace

ReducerChoice::ReducerChoice(const Job& job)
    : job_(job),
      unreachable_(job.absent_reducers),
      silent_for_(job.reducers.size()),
      avoided_(job.absent_reducers) {
  divide_work();
}

// Batches go in rounds, in which each host leads one. The reducers' part of a round begins at the
// leader after that of the round before, so every leader is spared as many.
std::optional<uint8_t> ReducerChoice::choose(uint64_t batch) const {
  const uint64_t hosts = job_.size();
  const uint64_t round_start = batch - batch % hosts;
  const uint64_t before = round_start * share_ >> kShareBits;
  const uint64_t turn = before + (batch + hosts - before % hosts) % hosts;
  if (turn >= (round_start + hosts) * share_ >> kShareBits) return {};
  return turns_[turn % turns_.size()];
}

// Say that the reducers' links together are k times as fast as a host's, and that they sum a share
// f of the bytes. They take n f / k of the time that a host needs to send its tensor, and a host
// takes f + (1 - f) 2 (n - 1) / n. The best f makes those equal, as in BytePS.
void ReducerChoice::divide_work() {
  std::vector<double> weights = job_.reducer_weights;
  size_t used = 0;
  for (size_t reducer = 0; reducer < weights.size(); ++reducer) {
    if ((avoided_ >> reducer & 1) != 0) weights[reducer] = 0;
    used += weights[reducer] > 0 ? 1 : 0;
  }
  const double k = std::accumulate(weights.begin(), weights.end(), 0.0);
  const double n = job_.size();
  share_ = uint64_t(std::min(1.0, 2 * (n - 1) * k / (n * n + k * (n - 2))) * (1 << kShareBits));

  // Each turn goes to the reducer that is furthest behind its weight.
  std::vector<double> owed(weights.size());
  turns_.resize(kTurnsEach * used);
  for (uint8_t& turn : turns_) {
    std::transform(owed.begin(), owed.end(), weights.begin(), owed.begin(), std::plus<>());
    turn = uint8_t(std::max_element(owed.begin(), owed.end()) - owed.begin());
    owed[turn] -= k;
  }
}

void ReducerChoice::heard_from(size_t reducer) {
  if (reducer >= silent_for_.size()) return;
  silent_for_[reducer] = 0;
  unreachable_ &= ~(uint64_t{1} << reducer);
}

void ReducerChoice::note_result(uint64_t sequence, uint64_t avoided) {
  if (sequence < newest_) return;
  newest_ = sequence;
  if (std::exchange(avoided_, avoided) != avoided) divide_work();
}

void ReducerChoice::probe(Time now, Outbox& outbox) {
  if (now < next_probe_) return;
  next_probe_ = now + job_.flow.target / 2;
  for (size_t reducer = 0; reducer < silent_for_.size(); ++reducer) {
    int& rounds = silent_for_[reducer];
    if (rounds == kMostSilent) unreachable_ |= uint64_t{1} << reducer;
    if ((unreachable_ >> reducer & 1) == 0 && rounds++ > 0) greet(reducer, outbox);
  }
  if (unreachable_ == 0 || rounds_++ % kRoundsBetweenRetries != 0) return;
  do {
    last_retried_ = (last_retried_ + 1) % silent_for_.size();
  } while ((unreachable_ >> last_retried_ & 1) == 0);
  greet(last_retried_, outbox);
}

void ReducerChoice::greet(size_t reducer, Outbox& outbox) const {
  outbox.push_back({job_.reducer(reducer), job_.question(Kind::kHello, 0, uint8_t(reducer))});
}

}  // namespace wiresum
