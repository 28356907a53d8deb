// Memory that every rank maps, where all ranks are on one host. Collectives pass through it with no
// frame, no system call and no lock.
//
// The ranks move in step, from one *barrier* to the next. Each rank has two halves, and only it
// writes to them. Between two barriers it *posts* to one half, while every rank may read what it
// posted to the other before the first of them. No rank passes a barrier before all have reached
// it, so by the time a half is written again, its readers are done.
//
// A half begins with a *note*, in which a collective's first barrier carries its digest.
#pragma once

#include <atomic>
#include <string_view>

#include "mailbox.hpp"

namespace wiresum {

class Arena {
 public:
  static constexpr size_t kHalfBytes = 256 << 10;  // without the note
  static constexpr int kMostRanks = 256;

  static size_t bytes_for(int ranks) { return ranks * sizeof(Region); }

  // `memory` is page-aligned, starts as zeros, and outlives this.
  Arena(uint8_t* memory, int rank, int size, Mailbox& mailbox)
      : regions_(reinterpret_cast<Region*>(memory)), rank_(rank), size_(size), mailbox_(mailbox) {}

  // What the others will see after the next barrier.
  uint8_t* next_post() { return half(rank_, passed_ + 1).data; }
  void post_note(const Bytes& note);

  // What a rank posted before the latest barrier.
  const uint8_t* post_of(int rank) const { return half(rank, passed_).data; }
  std::string_view note_of(int rank) const;

  // Reaches the next barrier, unless this rank is there already. Returns whether it has passed.
  bool pass();

  // Whether this rank is at a barrier that that rank has not reached.
  bool awaits(int rank) const { return reached_ > passed_ && regions_[rank].reached < reached_; }

  // While this rank is at a barrier and has not gone to sleep there, nobody will wake it. So its
  // driver either watches for `all_came`, or calls `sleep`, which returns false if it is too late.
  bool watching() const { return reached_ > std::max(passed_, slept_); }
  bool all_came() const;
  bool sleep();

 private:
  // Room for a digest, and for two counts for each rank.
  static constexpr size_t kNoteBytes = 2 * sizeof(uint64_t) * kMostRanks + 1024;

  struct Half {
    alignas(64) uint32_t note_size;
    char note[kNoteBytes];
    alignas(64) uint8_t data[kHalfBytes];
  };

  // Barriers are numbered from 1. The counts have a cache line each, since others poll the first.
  struct Region {
    alignas(64) std::atomic<uint64_t> reached;
    alignas(64) std::atomic<uint64_t> asleep_at;
    Half halves[2];
  };

  Half& half(int rank, uint64_t barrier) const { return regions_[rank].halves[barrier % 2]; }
  void wake_sleepers();

  Region* regions_;
  int rank_;
  int size_;
  Mailbox& mailbox_;
  uint64_t reached_ = 0;
  uint64_t passed_ = 0;
  uint64_t slept_ = 0;
};

}  // namespace wiresum
