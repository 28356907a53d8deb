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

  struct Recipient {
    std::function<Landing(const FrameHeader&)> landing_for;
    std::function<void(Frame)> deliver;
  };

  enum class Drained : uint8_t {
    kAll,
    kSome,  // it must be drained again, though its descriptor may not say so
    kEnded,
  };

  // Hands over the whole frames that have arrived. It stops once they are many bytes, so that they
  // are used while they are in the cache, and the steps after them are ready for the next.
  Drained drain(Bytes& buffer, const Recipient& recipient);

 private:
  void seal(Frame& frame) const;
  void drop_unsent();
  iovec missing();
  size_t took(size_t size, const Recipient& recipient);
  void begin_body(const Recipient& recipient);
  bool is_landing() const { return landing_.data != nullptr && !landing_.permit.expired(); }
  uint8_t* body();
  [[noreturn]] void refuse();

  int peer_;
  std::unique_ptr<Channel> channel_;
  BufferPool& pool_;
  bool open_;
  bool refused_ = false;  // what follows a damaged frame is dropped
  std::deque<Frame> unsent_;
  size_t sealed_ = 0;  // of those, the first so many have their checks
  size_t sent_ = 0;    // bytes of the first, its header included
  uint64_t enqueued_ = 0;
  uint64_t written_ = 0;
  Frame incoming_{};
  Landing landing_;  // of its body
  size_t received_ = 0;
};

}  // namespace wiresum
