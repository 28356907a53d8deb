#include "closing.hpp"

namespace wiresum {

Closing::Closing(uint64_t number, int rank, int size, Mail& mail)
    : number_(number), rank_(rank), size_(size), mail_(mail) {
  if (rank != 0) mail.send(0, FrameKind::kData, number, kClosingChunk);
}

bool Closing::advance() {
  if (rank_ != 0) return mail_.take_all(0, number_, kClosingChunk).has_value();
  for (; heard_ < size_; ++heard_) {
    if (!mail_.take_all(heard_, number_, kClosingChunk)) return false;
  }
  for (int peer = 1; peer < size_; ++peer) {
    mail_.send(peer, FrameKind::kData, number_, kClosingChunk);
  }
  return true;
}

}  // namespace wiresum
