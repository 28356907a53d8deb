#include "opening.hpp"

#include <algorithm>

namespace wiresum {
namespace {

// The round's messages are data for a chunk that no schedule has.
constexpr uint64_t kChunk = ~uint64_t{0};

}  // namespace

Opening::Opening(const Collective& call, uint64_t number, int rank, int size, Mail& mail)
    : number_(number), rank_(rank), size_(size), mail_(mail) {
  if (rank == 0) {
    digests_.push_back(call.digest);
    counts_.push_back(call.counts);
    return;
  }
  Bytes body;
  append_text(body, call.digest);
  append_number(body, call.counts.size());
  for (const uint64_t count : call.counts) append_number(body, count);
  mail.send(0, FrameKind::kData, number, kChunk, std::move(body));
}

void Opening::advance() {
  if (verdict_) return;
  if (rank_ != 0) {
    if (const auto body = mail_.take_all(0, number_, kChunk))
      verdict_ = BodyReader(*body).outcome();
  } else if (hear_everyone()) {
    Bytes body;
    append_outcome(body, verdict_.emplace(judge()));
    for (int peer = 1; peer < int(size_); ++peer) {
      mail_.send(peer, FrameKind::kData, number_, kChunk, body);
    }
  }
}

bool Opening::hear_everyone() {
  while (digests_.size() < size_) {
    const auto body = mail_.take_all(int(digests_.size()), number_, kChunk);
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
              {std::to_string(sent) + " elements", std::to_string(expected)}};
    }
  }
  return {};
}

}  // namespace wiresum
