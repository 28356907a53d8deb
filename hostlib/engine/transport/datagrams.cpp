#include "datagrams.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

namespace wiresum {
namespace {

constexpr size_t kBatch = 16;
constexpr size_t kLargestDatagram = 9000;

// A flood of stray datagrams must not keep the engine from its other work.
constexpr size_t kBatchesAtOnce = 64;

// Questions pile up behind a socket that stays full. The protocol asks again, so the rest
// may be dropped.
constexpr size_t kLongestOutbox = 1024;

}  // namespace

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
      const Bytes& bytes = outbox[i].bytes;
      addresses[i] = {AF_INET, port_, {htonl(outbox[i].address)}, {}};
      parts[i] = {const_cast<uint8_t*>(bytes.data()), bytes.size()};
      messages[i].msg_hdr.msg_iov = &parts[i];
      messages[i].msg_hdr.msg_iovlen = 1;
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
    messages[i].msg_hdr.msg_iov = &parts[i];
    messages[i].msg_hdr.msg_iovlen = 1;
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
