// A stream of bytes to one peer that never blocks: TCP between hosts, shared memory inside one.
//
// Shared memory holds a ring for each direction, with one writer and one reader, and a Unix socket
// beside it wakes the peer. Either kind has a descriptor that becomes readable when there is news,
// and that ends when the peer's process does. Bytes that came before that end can still be read.
#pragma once

#include <poll.h>
#include <sys/uio.h>

#include <memory>
#include <optional>

#include "outbox.hpp"

namespace wiresum {

// The descriptors that lead to a peer, each -1 where there is none: a socket, and on the same host
// a file of zeros that both map.
using Link = std::pair<int, int>;

class Channel {
 public:
  virtual ~Channel() = default;

  // Both return how many bytes they moved, which may be none, and nothing once the peer is gone.
  // After fewer than were asked for, `interest` tells when to try again.
  virtual std::optional<size_t> write(iovec* parts, size_t count) = 0;
  virtual std::optional<size_t> read(uint8_t* to, size_t size) = 0;

  virtual pollfd interest(bool writing) const = 0;

  // Whether bytes cross a network, which can change them and lose them.
  virtual bool is_remote() const { return false; }

  // Of the bytes written, those that could still be lost if this process ended.
  virtual size_t unacknowledged() const { return 0; }

  // Says that at least so many more bytes will come, and that fewer are of no use.
  virtual void expect(size_t /*bytes*/) {}
};

// Takes the descriptors over. `lower` is true at just one of the two ends.
std::unique_ptr<Channel> open_channel(Link link, bool lower, Counters& counters);

}  // namespace wiresum
