#include "opening.hpp"

#include <algorithm>

namespace wiresum {
namespace {

std::string in_thousands(uint64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

void append_call(Bytes& body, const std::string& digest, const std::vector<uint64_t>& counts) {
  append_text(body, digest);
  append_number(body, counts.size());
  for (const uint64_t count : counts) append_number(body, count);
}

}  // namespace

void Opening::announce() {
  if (std::exchange(announced_, true)) return;
  Bytes body;
  body.reserve(call_.digest.size() + (2 + call_.counts.size()) * sizeof(uint64_t));
  append_call(body, call_.digest, call_.counts);
  if (context_.arena) {
    context_.arena->post_note(body);
  } else if (all_check()) {
    context_.send_to_others(FrameKind::kData, number_, kDigestChunk, body);
  } else if (!delegates_.is_delegate()) {
    context_.mailbox.send(delegates_.parent(), FrameKind::kData, number_, kDigestChunk,
                          std::move(body));
  }
}

// Ranks that disagree may also differ on who checks. Rank 0 always does, and announces a mismatch.
std::optional<Outcome> Opening::advance() {
  if (context_.arena) return meet_in(*context_.arena);
  if (const auto body = context_.mailbox.take_all(delegates_.parent(), number_, kVerdictChunk)) {
    delegates_.tell_children(number_, kVerdictChunk, *body);
    return BodyReader(*body).outcome();
  }
  if (context_.rank != 0 && delegates_.is_delegate()) report_group();
  if ((context_.rank != 0 && !all_check()) || !hear_from(next_, context_.size)) return {};
  Outcome verdict = check();
  if (!all_check() || verdict.status != Status::kDone) {
    delegates_.tell_children(number_, kVerdictChunk, body_of(verdict));
  }
  return verdict;
}

std::optional<Outcome> Opening::meet_in(Arena& arena) {
  if (!arena.pass()) return {};
  int alike = 1;
  while (alike < context_.size && arena.note_of(alike) == arena.note_of(0)) ++alike;
  if (alike == context_.size && call_.counts.empty()) return Outcome{};
  for (int rank = 0; rank < context_.size; ++rank) {
    const Bytes posted(arena.note_of(rank).begin(), arena.note_of(rank).end());
    BodyReader reader(posted);
    hear(rank, reader);
  }
  return check();
}

bool Opening::needs(int peer) const {
  if (context_.arena) return context_.arena->awaits(peer);
  if (context_.rank != 0 && !all_check()) {
    if (peer == delegates_.parent()) return true;
    if (delegates_.of(peer) != context_.rank) return false;
  }
  return !has_heard(peer) && !context_.mailbox.has(peer, number_, kDigestChunk) &&
         !context_.mailbox.has(delegates_.of(peer), number_, kGroupChunk);
}

// The report has each member's call, or only one if all are alike.
void Opening::report_group() {
  const int first = context_.rank;
  const int end = delegates_.end_of_group(first);
  if (!announced_ || reported_ || !hear_from(next_member_, end)) return;
  reported_ = true;
  const bool alike =
      std::count(&digests_[first], &digests_[first] + (end - first), call_.digest) == end - first;
  if (alike && all_check()) return;  // each has told rank 0 itself
  const int listed = alike && call_.counts.empty() ? 1 : end - first;
  Bytes body;
  append_number(body, listed);
  for (int rank = first; rank < first + listed; ++rank)
    append_call(body, digests_[rank], counts_[rank]);
  context_.mailbox.send(0, FrameKind::kData, number_, kGroupChunk, std::move(body));
}

// Returns whether the report of that rank's group has come.
bool Opening::hear_group(int rank) {
  const int first = delegates_.of(rank);
  const auto body = context_.mailbox.take_all(first, number_, kGroupChunk);
  if (!body) return false;
  BodyReader reader(*body);
  const bool alike = reader.number() == 1;
  for (int member = first; member < delegates_.end_of_group(first); ++member) {
    member > first&& alike ? note(member, digests_[first], {}) : hear(member, reader);
  }
  return true;
}

// Moves `next` on to the first rank that it has not heard. Returns whether that is `end`.
bool Opening::hear_from(int& next, int end) {
  for (; next < end; ++next) {
    if (has_heard(next)) continue;
    if (next == context_.rank) {
      note(next, call_.digest, call_.counts);
    } else if (const auto body = context_.mailbox.take_all(next, number_, kDigestChunk)) {
      BodyReader reader(*body);
      hear(next, reader);
    } else if (!hear_group(next)) {
      return false;
    }
  }
  return true;
}

void Opening::hear(int rank, BodyReader& reader) {
  std::string digest = reader.text();
  std::vector<uint64_t> counts;
  for (uint64_t left = reader.number(); left > 0; --left) counts.push_back(reader.number());
  note(rank, std::move(digest), std::move(counts));
}

void Opening::note(int rank, std::string digest, std::vector<uint64_t> counts) {
  heard_.resize(context_.size);
  digests_.resize(context_.size);
  counts_.resize(context_.size);
  heard_[rank] = true;
  digests_[rank] = std::move(digest);
  counts_[rank] = std::move(counts);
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
