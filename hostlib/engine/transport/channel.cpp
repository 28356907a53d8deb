#include "channel.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "descriptor.hpp"
#include "mapping.hpp"

namespace wiresum {
namespace {

class SocketChannel : public Channel {
 public:
  SocketChannel(int socket, Counters& counters) : socket_(socket), counters_(counters) {}

  std::optional<size_t> write(iovec* parts, size_t count) override {
    msghdr message{};
    message.msg_iov = parts;
    message.msg_iovlen = count;
    const ssize_t size = sendmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0) return would_block() ? std::optional<size_t>(0) : std::nullopt;
    counters_.bytes_sent += size;
    return size;
  }

  std::optional<size_t> read(uint8_t* to, size_t wanted) override {
    const ssize_t size = recv(socket_.get(), to, wanted, MSG_DONTWAIT);
    if (size <= 0) return size < 0 && would_block() ? std::optional<size_t>(0) : std::nullopt;
    counters_.bytes_received += size;
    return size;
  }

  pollfd interest(bool writing) const override {
    return {socket_.get(), short(POLLIN | (writing ? POLLOUT : 0)), 0};
  }

  bool is_remote() const override { return true; }

  size_t unacknowledged() const override {
    int bytes = 0;
    ioctl(socket_.get(), SIOCOUTQ, &bytes);
    return bytes;
  }

  // Without a low-water mark, every packet of a long frame would wake the reader.
  void expect(size_t bytes) override {
    constexpr size_t kLeast = 16 << 10;
    constexpr size_t kMost = 128 << 10;
    const int mark = bytes < kLeast ? 1 : int(std::min(bytes, kMost));
    if (std::exchange(low_water_, mark) == mark) return;
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof(mark));
  }

 private:
  Descriptor socket_;
  Counters& counters_;
  int low_water_ = 1;
};

// The start of each half of the memory, which is a ring with one writer and one reader.
struct Ring {
  alignas(64) std::atomic<uint64_t> written;  // bytes, ever
  std::atomic<bool> writer_waits;
  alignas(64) std::atomic<uint64_t> read;
  std::atomic<bool> reader_awake;

  uint8_t* bytes() { return reinterpret_cast<uint8_t*>(this + 1); }
};

// The socket carries no data. A byte on it wakes the peer, and its end tells that the peer is gone.
class SharedChannel : public Channel {
 public:
  SharedChannel(int socket, int memory, bool lower, Counters& counters)
      : socket_(socket), counters_(counters), memory_(memory) {
    capacity_ = memory_.size() / 2 - sizeof(Ring);
    out_ = reinterpret_cast<Ring*>(memory_.data());
    in_ = reinterpret_cast<Ring*>(out_->bytes() + capacity_);
    if (lower) std::swap(in_, out_);
  }

  // Each side sets its flag before it looks at the other's count, so no wake-up is lost.
  std::optional<size_t> write(iovec* parts, size_t count) override {
    size_t wanted = 0;
    for (size_t i = 0; i < count; ++i) wanted += parts[i].iov_len;
    const uint64_t start = out_->written;
    if (wanted > room(start)) out_->writer_waits = true;
    const size_t size = std::min(wanted, room(start));

    for (size_t i = 0, done = 0; done < size; ++i) {
      const auto* from = static_cast<const uint8_t*>(parts[i].iov_base);
      const size_t part = std::min(parts[i].iov_len, size - done);
      each_run(*out_, start + done, part, [&](uint8_t* ring, size_t offset, size_t length) {
        std::memcpy(ring, from + offset, length);
      });
      done += part;
    }
    out_->written = start + size;
    if (size > 0 && !out_->reader_awake.exchange(true)) wake_peer();
    counters_.bytes_shared += size;
    return size;
  }

  std::optional<size_t> read(uint8_t* to, size_t wanted) override {
    const uint64_t start = in_->read;
    bool gone = false;
    if (wanted > in_->written - start) {
      gone = !take_wake_ups();
      in_->reader_awake = false;
    }
    const size_t size = std::min({wanted, capacity_, size_t(in_->written - start)});
    if (size == 0 && gone) return {};

    each_run(*in_, start, size, [&](const uint8_t* ring, size_t offset, size_t length) {
      std::memcpy(to + offset, ring, length);
    });
    in_->read = start + size;
    if (size > 0 && in_->writer_waits.exchange(false)) wake_peer();
    return size;
  }

  pollfd interest(bool /*writing*/) const override { return {socket_.get(), POLLIN, 0}; }

 private:
  size_t room(uint64_t written) const {
    return capacity_ - std::min<size_t>(capacity_, written - out_->read);
  }

  // Calls visit(address, offset in the range, length) for the part before the ring's end, and
  // after.
  template <typename Visit>
  void each_run(Ring& ring, uint64_t position, size_t size, Visit visit) const {
    const size_t first = std::min(size, capacity_ - position % capacity_);
    if (first > 0) visit(ring.bytes() + position % capacity_, 0, first);
    if (first < size) visit(ring.bytes(), first, size - first);
  }

  void wake_peer() const { send(socket_.get(), "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

  // Returns false once the peer is gone.
  bool take_wake_ups() const {
    std::array<char, 64> bytes{};
    const ssize_t size = recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    return size > 0 || (size < 0 && would_block());
  }

  Descriptor socket_;
  Counters& counters_;
  Mapping memory_;
  size_t capacity_;  // of each ring
  Ring* out_;
  Ring* in_;
};

}  // namespace

std::unique_ptr<Channel> open_channel(Link link, bool lower, Counters& counters) {
  const auto [socket, memory] = link;
  if (socket < 0) return nullptr;
  if (memory < 0) return std::make_unique<SocketChannel>(socket, counters);
  return std::make_unique<SharedChannel>(socket, memory, lower, counters);
}

}  // namespace wiresum
