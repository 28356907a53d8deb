// A UDP socket that never blocks, used in batches.
#pragma once

#include <poll.h>

#include <functional>

#include "descriptor.hpp"
#include "outbox.hpp"

namespace wiresum {

class DatagramSocket {
 public:
  // Every rank's socket has the port that this one is bound to.
  explicit DatagramSocket(int fd);

  pollfd interest(const Outbox& outbox) const {
    return {socket_.get(), short(POLLIN | (outbox.empty() ? 0 : POLLOUT)), 0};
  }
  void flush(Outbox& outbox, Counters& counters);
  void drain(Counters& counters, const std::function<void(const uint8_t*, size_t)>& deliver);
  void close() {
    socket_.close();
    buffers_ = Bytes();
  }

 private:
  Descriptor socket_;
  uint16_t port_ = 0;  // network order
  Bytes buffers_;
};

}  // namespace wiresum
