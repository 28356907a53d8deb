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

void Opening::announce() {
  if (std::exchange(announced_, true)) return;
  Bytes body;
  body.reserve(call_.digest.size() + (2 + call_.counts.size()) * sizeof(uint64_t));
  append_text(body, call_.digest);
  append_number(body, call_.counts.size());
  for (const uint64_t count : call_.counts) append_number(body, count);
  if (context_.arena) {
    context_.arena->post_note(body);
  } else if (call_.schedule->all_to_all_check) {
    context_.send_to_others(FrameKind::kData, number_, kDigestChunk, body);
  } else if (context_.rank != 0) {
    context_.mailbox.send(0, FrameKind::kData, number_, kDigestChunk, std::move(body));
  }
}

// Ranks that disagree may also differ on who checks. Rank 0 always does, and announces a mismatch.
std::optional<Outcome> Opening::advance() {
  if (context_.arena) return meet_in(*context_.arena);
  if (const auto body = context_.mailbox.take_all(0, number_, kVerdictChunk)) {
    return BodyReader(*body).outcome();
  }
  const bool all_check = call_.schedule->all_to_all_check;
  if ((context_.rank != 0 && !all_check) || !hear_everyone()) return {};
  Outcome verdict = check();
  if (context_.rank == 0 && (!all_check || verdict.status != Status::kDone)) {
    context_.send_to_others(FrameKind::kData, number_, kVerdictChunk, body_of(verdict));
  }
  return verdict;
}

std::optional<Outcome> Opening::meet_in(Arena& arena) {
  if (!arena.pass()) return {};
  int alike = 1;
  while (alike < context_.size && arena.note_of(alike) == arena.note_of(0)) ++alike;
  if (alike == context_.size && call_.counts.empty()) return Outcome{};
  for (int rank = 0; rank < context_.size; ++rank) {
    const std::string_view note = arena.note_of(rank);
    hear(Bytes(note.begin(), note.end()));
  }
  return check();
}

bool Opening::needs(int peer) const {
  if (context_.arena) return context_.arena->awaits(peer);
  if (context_.rank != 0 && !call_.schedule->all_to_all_check) return peer == 0;
  return peer >= int(digests_.size()) && !context_.mailbox.has(peer, number_, kDigestChunk);
}

bool Opening::hear_everyone() {
  while (int(digests_.size()) < context_.size) {
    if (int(digests_.size()) == context_.rank) {
      digests_.push_back(call_.digest);
      counts_.push_back(call_.counts);
      continue;
    }
    const auto body = context_.mailbox.take_all(int(digests_.size()), number_, kDigestChunk);
    if (!body) return false;
    hear(*body);
  }
  return true;
}

void Opening::hear(const Bytes& body) {
  BodyReader reader(body);
  digests_.push_back(reader.text());
  std::vector<uint64_t>& counts = counts_.emplace_back();
  for (uint64_t left = reader.number(); left > 0; --left) counts.push_back(reader.number());
}

Outcome Opening::check() const {
  const size_t size = digests_.size();
  if (size_t(std::count(digests_.begin(), digests_.end(), digests_[0])) != size) {
    return {Status::kMismatch, {}, digests_};
  }
  if (counts_[0].empty()) return {};
  for (size_t from = 0; from < size; ++from) {
    for (size_t to = 0; to < size; ++to) {
      const uint64_t sent = counts_[from].at(to);
      const uint64_t expected = counts_[to].at(size + from);
      if (sent == expected) continue;
      return {Status::kUnpaired,
              {int(from), int(to)},
              {in_thousands(sent) + " elements", in_thousands(expected)}};
    }
  }
  return {};
}

}  // namespace wiresum
