// One rank's steps for the long rows of a "fast" all-to-all. They depend on every rank's counts,
// so the engine plans them itself, once the opening round has brought those.
#pragma once

#include "birkhoff.hpp"
#include "schedule.hpp"

namespace wiresum {

// By rank: its counts to each rank, then from each rank.
using Counts = std::vector<std::vector<uint64_t>>;

// A *rail* joins the i-th ranks of all hosts. What one host has for another is first balanced over
// their rails, then crosses the network, and is then redistributed to the ranks that it is for.
//
// Birkhoff's stages say which host sends to which, and lie end to end on one *time line*. That is
// cut into a few *sections* of equal *slots*, and a chunk takes the next slot of each section. So
// the three phases of different chunks overlap. And the busiest host hears from several others at
// once: with one alone, it would idle whenever that one is late.
class FastPlanner {
 public:
  FastPlanner(const DeferredPlan& plan, int rank, const Counts& counts);

  size_t chunks() const { return chunks_; }

  // `chunk` counts from zero here, and is number `number` in the call.
  std::vector<Step> steps(size_t chunk, size_t number) const;

 private:
  // A part of one rank's row for another.
  struct Piece {
    int source;
    int destination;
    uint64_t offset;
    uint64_t length;
  };

  // A piece on a rail, where it ends `end` elements into all that the rail carries.
  struct Load {
    Piece piece;
    uint64_t end;
  };

  // What each rail carries between two hosts, in order.
  using Loads = std::vector<std::vector<Load>>;

  // Elements [begin, end) of all that passes between this host and another.
  struct Turn {
    uint64_t time;
    size_t host;
    uint64_t begin;
    uint64_t end;
  };

  // To the other hosts, or from them.
  struct Direction {
    std::vector<Loads> loads;  // by host
    std::vector<Turn> turns;   // in time
  };

  // A piece, and the two ranks between which it crosses the network.
  struct Cargo {
    Piece piece;
    int sender;
    int receiver;
  };

  uint64_t row(int source, int destination) const;
  Loads balance(const std::vector<int>& sources, const std::vector<int>& destinations) const;
  uint64_t take_turns();
  void find_turns(const Direction& direction, uint64_t from, uint64_t until) const;
  void put_on_rails(const Direction& direction, const Turn& turn) const;
  const std::vector<Cargo>& cargo(const Direction& direction, size_t chunk) const;
  Piece local_piece(int source, int destination, size_t chunk) const;
  Span input(const Piece& piece) const;
  Span output(const Piece& piece) const;

  const DeferredPlan& plan_;
  const Counts& counts_;
  int rank_;
  size_t host_ = 0;
  uint64_t slot_ = 0;          // of the time line
  uint64_t local_stride_ = 0;  // of a row that stays in this host
  size_t section_ = 0;         // slots
  size_t chunks_ = 0;
  Direction outward_;
  Direction inward_;
  std::vector<uint64_t> offsets_;  // of this rank's rows, in the order of its counts

  // Room for `steps` to work in. To allocate it for each chunk would take most of the time.
  mutable std::vector<Turn> turns_;
  mutable std::vector<Cargo> cargo_;
  mutable std::vector<uint64_t> bound_for_;  // by rank; zero between turns
};

}  // namespace wiresum
