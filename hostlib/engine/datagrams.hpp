// Non-blocking sockets: a TCP connection that carries frames, and a UDP socket used in batches.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <functional>
#include <utility>

#include "frame.hpp"
#include "job.hpp"

namespace wiresum {

// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() { close(); }

  int get() const { return fd_; }
  void close() {
    if (fd_ >= 0) ::close(std::exchange(fd_, -1));
  }

 private:
  int fd_;
};

class Connection {
 public:
  Connection(int peer, int fd) : peer_(peer), socket_(fd) {}

  pollfd interest() const { return {socket_.get(), short(POLLIN | (sending() ? POLLOUT : 0)), 0}; }
  bool sending() const { return !unsent_.empty(); }

  void enqueue(Frame frame);
  void flush(Counters& counters);

  // Hands over every whole frame that has arrived. Returns false once the connection has ended.
  bool drain(Counters& counters, const std::function<void(Frame)>& deliver);

 private:
  int peer_;
  Descriptor socket_;
  std::deque<Frame> unsent_;
  size_t sent_ = 0;  // bytes of the first unsent frame, its header included
  Frame incoming_{};
  size_t received_ = 0;
};

class DatagramSocket {
 public:
  // Every rank's socket has the port that this one is bound to.
  explicit DatagramSocket(int fd);

  pollfd interest(const Outbox& outbox) const {
    return {socket_.get(), short(POLLIN | (outbox.empty() ? 0 : POLLOUT)), 0};
  }
  void flush(Outbox& outbox, Counters& counters);
  void drain(Counters& counters, const std::function<void(const uint8_t*, size_t)>& deliver);
  void close() { socket_.close(); }

 private:
  Descriptor socket_;
  uint16_t port_ = 0;  // network order
  Bytes buffers_;
};

}  // namespace wiresum
