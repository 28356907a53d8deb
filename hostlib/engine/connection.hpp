// Frames over a channel. Those that are ready together leave in one write, and so in one packet.
#pragma once

#include <deque>
#include <functional>

#include "channel.hpp"
#include "frame.hpp"

namespace wiresum {

class Connection {
 public:
  // Without a channel it drops what it is given.
  Connection(int peer, std::unique_ptr<Channel> channel)
      : peer_(peer), channel_(std::move(channel)), open_(channel_ != nullptr) {}

  pollfd interest() const { return open_ ? channel_->interest(sending()) : pollfd{-1, 0, 0}; }
  bool sending() const { return !unsent_.empty(); }

  void enqueue(Frame frame);
  void flush();

  // Hands over every whole frame that has arrived. Returns false once the connection has ended.
  bool drain(Bytes& buffer, const std::function<void(Frame)>& deliver);

 private:
  iovec missing();
  void took(size_t size, const std::function<void(Frame)>& deliver);
  [[noreturn]] void refuse();
  void end();

  int peer_;
  std::unique_ptr<Channel> channel_;
  bool open_;
  bool refused_ = false;  // what follows a damaged frame is dropped
  std::deque<Frame> unsent_;
  size_t sent_ = 0;  // bytes of the first unsent frame, its header included
  Frame incoming_{};
  size_t received_ = 0;
};

}  // namespace wiresum
