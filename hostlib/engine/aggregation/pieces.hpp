// A block that no switch needs to read can be longer than the MTU, and travel in *pieces*. At MTU
// 1500 that takes its headers from 6% of the link to 4%. IP's own fragments would do as much,
// but the kernel cannot carry them in batches.
#pragma once

#include <list>
#include <map>
#include <optional>

#include "outbox.hpp"

namespace wiresum {

// Puts a packet in the outbox: whole, or in pieces if it is too long for its destination.
void post(Outbox& outbox, Destination to, Bytes packet, bool yields = false);

bool is_piece(const uint8_t* data, size_t size);

// Pieces may come in any order, and more than once. Only the packet's check tells if they belong
// together. Of the packets that lack some, it keeps the latest thousand, in 10 MiB at most.
class Assembler {
 public:
  // The packet, if this piece completes it.
  std::optional<Bytes> add(const uint8_t* piece, size_t size);

  // The pieces so far that made no sense, and the packets that were given up.
  uint64_t discarded() const { return discarded_; }

 private:
  struct Partial {
    uint64_t name;
    Bytes bytes;
    uint32_t missing;  // a bit for each piece
  };

  std::list<Partial> partials_;  // oldest first
  std::map<uint64_t, std::list<Partial>::iterator> by_name_;
  uint64_t discarded_ = 0;
};

}  // namespace wiresum
