#include "opening.hpp"

#include <algorithm>

namespace wiresum {
namespace {

std::string in_thousands(uint64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

}  // namespace

Opening::Opening(const Collective& call, uint64_t number, int rank, int size, Mailbox& mailbox)
    : call_(call), number_(number), rank_(rank), size_(size), mailbox_(mailbox) {
  if (call.matched) {
    verdict_.emplace();
    return;
  }
  Bytes body;
  append_text(body, call.digest);
  append_number(body, call.counts.size());
  for (const uint64_t count : call.counts) append_number(body, count);
  for (int peer = 0; peer < (call.schedule->all_to_all_check() ? size : 1); ++peer) {
    if (peer != rank) mailbox.send(peer, FrameKind::kData, number, kDigestChunk, body);
  }
}

// Ranks that disagree may also differ on who judges. Rank 0 always does, and tells all of that.
void Opening::advance() {
  if (verdict_) return;
  const bool all_to_all_check = call_.schedule->all_to_all_check();
  if (const auto body = mailbox_.take_all(0, number_, kVerdictChunk)) {
    verdict_ = BodyReader(*body).outcome();
  } else if ((rank_ == 0 || all_to_all_check) && hear_everyone()) {
    const Outcome& verdict = verdict_.emplace(judge());
    if (rank_ != 0 || (all_to_all_check && verdict.status == Status::kDone)) return;
    Bytes announcement;
    append_outcome(announcement, verdict);
    for (int peer = 1; peer < int(size_); ++peer) {
      mailbox_.send(peer, FrameKind::kData, number_, kVerdictChunk, announcement);
    }
  }
}

bool Opening::needs(int peer) const {
  if (rank_ != 0 && !call_.schedule->all_to_all_check()) return peer == 0;
  return peer >= int(digests_.size()) && !mailbox_.has(peer, number_, kDigestChunk);
}

bool Opening::hear_everyone() {
  while (digests_.size() < size_) {
    if (int(digests_.size()) == rank_) {
      digests_.push_back(call_.digest);
      counts_.push_back(call_.counts);
      continue;
    }
    const auto body = mailbox_.take_all(int(digests_.size()), number_, kDigestChunk);
    if (!body) return false;
    BodyReader reader(*body);
    digests_.push_back(reader.text());
    std::vector<uint64_t>& counts = counts_.emplace_back();
    for (uint64_t left = reader.number(); left > 0; --left) counts.push_back(reader.number());
  }
  return true;
}

Outcome Opening::judge() const {
  if (size_t(std::count(digests_.begin(), digests_.end(), digests_[0])) != size_) {
    return {Status::kMismatch, {}, digests_};
  }
  if (counts_[0].empty()) return {};
  for (size_t from = 0; from < size_; ++from) {
    for (size_t to = 0; to < size_; ++to) {
      const uint64_t sent = counts_[from].at(to);
      const uint64_t expected = counts_[to].at(size_ + from);
      if (sent == expected) continue;
      return {Status::kUnpaired,
              {int(from), int(to)},
              {in_thousands(sent) + " elements", in_thousands(expected)}};
    }
  }
  return {};
}

}  // namespace wiresum
