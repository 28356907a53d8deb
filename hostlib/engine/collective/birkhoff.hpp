// Orders the traffic between hosts into stages in which each sends to one and receives from one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace wiresum {

// What each host, by row, has for each other, by column.
class TrafficMatrix {
 public:
  explicit TrafficMatrix(size_t hosts) : hosts_(hosts), cells_(hosts * hosts) {}

  size_t hosts() const { return hosts_; }
  uint64_t& at(size_t source, size_t destination) { return cells_[source * hosts_ + destination]; }

 private:
  size_t hosts_;
  std::vector<uint64_t> cells_;
};

struct Move {
  size_t source;
  size_t destination;
  uint64_t amount;
};

struct Stage {
  uint64_t length = 0;  // the largest of its moves
  std::vector<Move> moves;
};

// Idle time is added until every row and column has the largest one's sum. Such a matrix always
// holds a perfect matching (Birkhoff), and taking one out leaves another such matrix. Each stage
// empties a cell, so N hosts need at most N² - 2N + 2.
class Birkhoff {
 public:
  // The diagonal is ignored. No row or column may overflow.
  explicit Birkhoff(TrafficMatrix traffic);

  // The lengths of the stages that are still to come.
  uint64_t left() const { return left_; }

  // Only while something is left. The result lasts until the next call.
  const Stage& next();

 private:
  void add_idle_time();
  void set_least(uint64_t least);
  bool match(size_t source);
  void augment(size_t destination);

  TrafficMatrix traffic_;
  TrafficMatrix padded_;  // with the idle time
  uint64_t left_ = 0;

  // Only cells of at least this are matched, and it is halved when they do not suffice. So long
  // stages come first, and there are far fewer of them.
  uint64_t least_ = 0;

  // Sets of destinations, a bit for each.
  size_t words_;                    // in a set
  std::vector<uint64_t> eligible_;  // a set for each source: its cells of at least `least_`
  std::vector<uint64_t> taken_;
  std::vector<uint64_t> reached_;  // during a search

  std::vector<size_t> destination_of_;
  std::vector<size_t> source_of_;
  std::vector<size_t> reached_from_;  // by destination, during a search
  std::vector<size_t> frontier_;
  Stage stage_;
};

}  // namespace wiresum
