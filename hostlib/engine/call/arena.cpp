#include "arena.hpp"

namespace wiresum {
namespace {

// The slowest rank never has to wait. So that its driver still gets to read messages during a long
// call, `pass` pretends at every so many barriers that it has to.
constexpr uint64_t kBarriersAtOnce = 32;

std::string_view as_text(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

// A note that is left as it was stays in its readers' caches.
void Arena::post_note(const Bytes& note) {
  if (note.size() > kNoteBytes) throw std::invalid_argument("a call's digest is too long");
  Half& next = half(rank_, passed_ + 1);
  if (as_text(note) == std::string_view(next.note, next.note_size)) return;
  next.note_size = uint32_t(note.size());
  std::memcpy(next.note, note.data(), note.size());
}

std::string_view Arena::note_of(int rank) const {
  const Half& posted = half(rank, passed_);
  return {posted.note, std::min<size_t>(posted.note_size, kNoteBytes)};
}

// Every rank announces itself before it looks at the others, so at least the last to come sees that
// all have. Likewise a sleeper is either seen by that rank, or sees it in `sleep`.
bool Arena::pass() {
  if (reached_ == passed_) {
    regions_[rank_].reached = ++reached_;
    if (!all_came()) return false;
    wake_sleepers();
    if (reached_ % kBarriersAtOnce == 0) return false;
  } else if (!all_came()) {
    return false;
  }
  passed_ = reached_;
  return true;
}

bool Arena::all_came() const {
  for (int rank = 0; rank < size_; ++rank) {
    if (awaits(rank)) return false;
  }
  return true;
}

bool Arena::sleep() {
  if (all_came()) return false;
  regions_[rank_].asleep_at = slept_ = reached_;
  return !all_came();
}

void Arena::wake_sleepers() {
  for (int rank = 0; rank < size_; ++rank) {
    if (regions_[rank].asleep_at == reached_) mailbox_.send(rank, FrameKind::kWake, 0);
  }
}

}  // namespace wiresum
