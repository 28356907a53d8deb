#include "sockets.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace wiresum {
namespace {

constexpr size_t kBatch = 16;
constexpr size_t kLargestDatagram = 9000;

// A flood of stray datagrams must not keep the engine from its other work.
constexpr size_t kBatchesAtOnce = 64;

// Questions pile up behind a socket that stays full. The protocol takes their loss.
constexpr size_t kLongestOutbox = 2 * kHorizon;

bool would_block() { return errno == EAGAIN || errno == EINTR; }

// What is left of a frame's header and body after `done` bytes.
std::array<iovec, 2> remainder(Frame& frame, size_t done) {
  const size_t of_header = std::min(done, sizeof(FrameHeader));
  const size_t of_body = done - of_header;
  return {{{reinterpret_cast<uint8_t*>(&frame.header) + of_header, sizeof(FrameHeader) - of_header},
           {frame.body.data() + of_body, frame.body.size() - of_body}}};
}

msghdr message_of(iovec* parts, size_t count) {
  msghdr message{};
  message.msg_iov = parts;
  message.msg_iovlen = count;
  return message;
}

}  // namespace

void Connection::enqueue(Frame frame) {
  if (socket_.get() >= 0) unsent_.push_back(std::move(frame));
}

void Connection::flush(Counters& counters) {
  while (sending()) {
    auto parts = remainder(unsent_.front(), sent_);
    const msghdr message = message_of(parts.data(), parts.size());
    const ssize_t size = sendmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0) {
      // If the connection broke, reading will tell, after the peer's last words.
      if (!would_block()) unsent_.clear();
      return;
    }
    counters.bytes_sent += size;
    sent_ += size;
    if (sent_ == sizeof(FrameHeader) + unsent_.front().body.size()) {
      unsent_.pop_front();
      sent_ = 0;
    }
  }
}

bool Connection::drain(Counters& counters, const std::function<void(Frame)>& deliver) {
  for (;;) {
    auto parts = remainder(incoming_, received_);
    msghdr message = message_of(parts.data(), parts.size());
    const ssize_t size = recvmsg(socket_.get(), &message, MSG_DONTWAIT);
    if (size < 0 && would_block()) return true;
    if (size <= 0) {
      socket_.close();
      unsent_.clear();
      return false;
    }
    counters.bytes_received += size;
    received_ += size;
    if (received_ == sizeof(FrameHeader)) {
      if (incoming_.header.size > kMaxFrameBody) {
        socket_.close();
        unsent_.clear();
        throw std::runtime_error("rank " + std::to_string(peer_) + " sent an oversized message");
      }
      incoming_.body.resize(incoming_.header.size);
    }
    if (received_ == sizeof(FrameHeader) + incoming_.body.size()) {
      incoming_.peer = peer_;
      received_ = 0;
      deliver(std::exchange(incoming_, {}));
    }
  }
}

DatagramSocket::DatagramSocket(int fd) : socket_(fd), buffers_(kBatch * kLargestDatagram) {
  sockaddr_in bound{};
  socklen_t size = sizeof(bound);
  if (fd >= 0 && getsockname(fd, reinterpret_cast<sockaddr*>(&bound), &size) == 0) {
    port_ = bound.sin_port;
  }
}

void DatagramSocket::flush(Outbox& outbox, Counters& counters) {
  while (outbox.size() > kLongestOutbox) outbox.pop_back();
  while (!outbox.empty()) {
    std::array<sockaddr_in, kBatch> addresses{};
    std::array<iovec, kBatch> parts{};
    std::array<mmsghdr, kBatch> messages{};
    const size_t count = std::min(kBatch, outbox.size());
    for (size_t i = 0; i < count; ++i) {
      const Bytes& bytes = outbox[i].packet.bytes();
      addresses[i] = {AF_INET, port_, {htonl(outbox[i].address)}, {}};
      parts[i] = {const_cast<uint8_t*>(bytes.data()), bytes.size()};
      messages[i].msg_hdr = message_of(&parts[i], 1);
      messages[i].msg_hdr.msg_name = &addresses[i];
      messages[i].msg_hdr.msg_namelen = sizeof(sockaddr_in);
    }
    const int sent = sendmmsg(socket_.get(), messages.data(), count, MSG_DONTWAIT);
    if (sent < 0 && would_block()) return;
    for (int i = 0; i < sent; ++i) counters.bytes_sent += parts[i].iov_len;
    // Any other error, such as a link that is down, loses the datagram as the network might.
    outbox.erase(outbox.begin(), outbox.begin() + std::max(sent, 1));
  }
}

void DatagramSocket::drain(Counters& counters,
                           const std::function<void(const uint8_t*, size_t)>& deliver) {
  std::array<iovec, kBatch> parts{};
  std::array<mmsghdr, kBatch> messages{};
  for (size_t i = 0; i < kBatch; ++i) {
    parts[i] = {&buffers_[i * kLargestDatagram], kLargestDatagram};
    messages[i].msg_hdr = message_of(&parts[i], 1);
  }
  for (size_t batch = 0; batch < kBatchesAtOnce; ++batch) {
    const int count = recvmmsg(socket_.get(), messages.data(), kBatch, MSG_DONTWAIT, nullptr);
    for (int i = 0; i < count; ++i) {
      counters.bytes_received += messages[i].msg_len;
      deliver(static_cast<const uint8_t*>(parts[i].iov_base), messages[i].msg_len);
    }
    if (count < int(kBatch)) return;
  }
}

}  // namespace wiresum
