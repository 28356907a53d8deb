#include "closing.hpp"

namespace wiresum {

Closing::Closing(uint64_t number, int rank, int size, Mailbox& mailbox)
    : number_(number), rank_(rank), size_(size), mailbox_(mailbox) {
  if (rank != 0) mailbox.send(0, FrameKind::kData, number, kClosingChunk);
}

bool Closing::advance() {
  if (rank_ != 0) return mailbox_.take_all(0, number_, kClosingChunk).has_value();
  for (; heard_ < size_; ++heard_) {
    if (!mailbox_.take_all(heard_, number_, kClosingChunk)) return false;
  }
  for (int peer = 1; peer < size_; ++peer) {
    mailbox_.send(peer, FrameKind::kData, number_, kClosingChunk);
  }
  return true;
}

}  // namespace wiresum
