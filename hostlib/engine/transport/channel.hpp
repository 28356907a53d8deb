// A stream of bytes to one peer that never blocks: TCP between hosts, shared memory inside one.
#pragma once

#include <poll.h>
#include <sys/uio.h>

#include <memory>
#include <optional>

#include "job.hpp"

namespace wiresum {

// The descriptors that lead to a peer, each -1 where there is none.
struct Link {
  int socket;
  int memory;  // on the same host: a file of zeros that both map
};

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
