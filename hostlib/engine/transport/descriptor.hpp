#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <utility>

namespace wiresum {

// Owns a file descriptor, or -1. A forked child does not get it, because a child that kept a
// rank's connections open would hide that rank's death from its peers.
class Descriptor {
 public:
  explicit Descriptor(int fd);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(); }

  int get() const { return fd_; }
  void close();

 private:
  int fd_;
  uint64_t generation_ = 0;  // of the process that it belongs to
};

inline bool would_block() { return errno == EAGAIN || errno == EINTR; }

}  // namespace wiresum
