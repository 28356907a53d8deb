// Frames over a channel. Those that are ready together leave in one write, and so in one packet.
#pragma once

#include <deque>
#include <functional>

#include "buffer_pool.hpp"
#include "channel.hpp"
#include "frame.hpp"

namespace wiresum {

class Connection {
 public:
  // Without a channel it drops what it is given.
  Connection(int peer, std::unique_ptr<Channel> channel, BufferPool& pool)
      : peer_(peer), channel_(std::move(channel)), pool_(pool), open_(channel_ != nullptr) {}

  pollfd interest() const { return open_ ? channel_->interest(sending()) : pollfd{-1, 0, 0}; }
  bool sending() const { return !unsent_.empty(); }
  bool open() const { return open_; }
  bool is_remote() const { return channel_->is_remote(); }

  // Bytes so far: given to this connection, taken by its channel, and safe at the peer.
  uint64_t enqueued() const { return enqueued_; }
  uint64_t written() const { return written_; }
  uint64_t acknowledged() const {
    return open_ ? written_ - std::min<uint64_t>(written_, channel_->unacknowledged()) : written_;
  }

  void enqueue(Frame frame);

  // Writes what the channel takes.
  void flush();

  // Hands over every whole frame that has arrived. Returns false once the connection has ended.
  bool drain(Bytes& buffer, const std::function<void(Frame)>& deliver);

 private:
  iovec missing();
  void took(size_t size, const std::function<void(Frame)>& deliver);
  [[noreturn]] void refuse();

  int peer_;
  std::unique_ptr<Channel> channel_;
  BufferPool& pool_;
  bool open_;
  bool refused_ = false;  // what follows a damaged frame is dropped
  std::deque<Frame> unsent_;
  size_t sent_ = 0;  // bytes of the first unsent frame, its header included
  uint64_t enqueued_ = 0;
  uint64_t written_ = 0;
  Frame incoming_{};
  size_t received_ = 0;
};

}  // namespace wiresum
