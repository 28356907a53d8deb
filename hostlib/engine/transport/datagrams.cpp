#include "datagrams.hpp"

#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace wiresum {
namespace {

constexpr size_t kMessages = 8;  // in one system call
constexpr size_t kLargestDatagram = 9000;
constexpr size_t kLargestBatch = 65'507;
constexpr size_t kMostInBatch = 64;

// A flood of stray datagrams must not keep the engine from its other work.
constexpr size_t kCallsAtOnce = 128;

// How far into the outbox a batch is gathered. It covers the copies of one for dozens of hosts.
constexpr size_t kGatheredFrom = 512;

// The note with a batch that says how long its datagrams are. It begins as a `cmsghdr` does.
template <typename T>
struct SegmentSize {
  size_t length = CMSG_LEN(sizeof(T));
  int level = SOL_UDP;
  int type = UDP_SEGMENT;
  T bytes = 0;
};

}  // namespace

DatagramSocket::DatagramSocket(int fd, bool batches)
    : socket_(fd),
      batches_(batches),
      longest_(batches ? kLargestBatch : kLargestDatagram),
      buffers_(kMessages * longest_),
      parts_(kMessages * (batches ? kMostInBatch : 1)) {
  sockaddr_in bound{};
  socklen_t size = sizeof(bound);
  if (fd >= 0 && getsockname(fd, reinterpret_cast<sockaddr*>(&bound), &size) == 0) {
    port_ = bound.sin_port;
  }
  const int whole_batches = 1;
  if (batches) setsockopt(fd, SOL_UDP, UDP_GRO, &whole_batches, sizeof(whole_batches));
}

// Moves the datagrams that can go with `first` up behind it. Returns how many they are in all.
size_t DatagramSocket::gather_batch(Outbox& outbox, size_t first) const {
  const auto head = outbox.begin() + ptrdiff_t(first);
  const size_t size = head->bytes.size();
  const size_t wanted = batches_ ? head->to.batch : 1;
  const auto most = ptrdiff_t(std::min({wanted, kMostInBatch, kLargestBatch / size}));
  const auto horizon = head + ptrdiff_t(std::min(kGatheredFrom, outbox.size() - first));
  auto end = head + 1;
  for (auto next = end; next != horizon && end - head < most; ++next) {
    if (next->to.address != head->to.address || next->to.port != head->to.port) continue;
    if (next->bytes.size() != size) break;
    std::rotate(end++, next, next + 1);
  }
  return end - head;
}

void DatagramSocket::flush(Outbox& outbox, Counters& counters) {
  while (outbox.size() > kLongestOutbox) outbox.pop_back();
  while (!outbox.empty()) {
    std::array<sockaddr_in, kMessages> addresses{};
    std::array<SegmentSize<uint16_t>, kMessages> notes{};
    std::array<mmsghdr, kMessages> messages{};
    size_t count = 0;
    for (size_t next = 0; count < kMessages && next < outbox.size(); ++count) {
      const size_t batch = gather_batch(outbox, next);
      const auto& [to, bytes, yields] = outbox[next];
      addresses[count] = {AF_INET, to.port != 0 ? htons(to.port) : port_, {htonl(to.address)}, {}};
      notes[count].bytes = uint16_t(bytes.size());
      messages[count].msg_hdr = {&addresses[count],
                                 sizeof(sockaddr_in),
                                 &parts_[next],
                                 batch,
                                 &notes[count],
                                 batch > 1 ? sizeof(notes[count]) : 0,
                                 0};
      for (const size_t end = next + batch; next < end; ++next) {
        parts_[next] = {outbox[next].bytes.data(), outbox[next].bytes.size()};
      }
    }
    const int sent = sendmmsg(socket_.get(), messages.data(), count, MSG_DONTWAIT);
    if (sent < 0 && would_block()) return;
    // That is how a NIC that cannot make checksums refuses batches.
    if (sent < 0 && errno == EIO && std::exchange(batches_, false)) continue;
    // Any other error, such as a link that is down, loses the message as the network might.
    for (int i = 0; i < std::max(sent, 1); ++i) {
      counters.bytes_sent += messages[i].msg_len;
      outbox.erase(outbox.begin(), outbox.begin() + ptrdiff_t(messages[i].msg_hdr.msg_iovlen));
    }
  }
}

void DatagramSocket::drain(Counters& counters, const Deliver& deliver) {
  std::array<sockaddr_in, kMessages> senders{};
  std::array<SegmentSize<int>, kMessages> notes{};
  std::array<iovec, kMessages> parts{};
  std::array<mmsghdr, kMessages> messages{};
  for (size_t call = 0; call < kCallsAtOnce; ++call) {
    for (size_t i = 0; i < kMessages; ++i) {
      parts[i] = {&buffers_[i * longest_], longest_};
      messages[i].msg_hdr = {&senders[i], sizeof(sockaddr_in), &parts[i], 1,
                             &notes[i],   sizeof(notes[i]),    0};
    }
    const int count = recvmmsg(socket_.get(), messages.data(), kMessages, MSG_DONTWAIT, nullptr);
    for (int i = 0; i < count; ++i) {
      const size_t total = messages[i].msg_len;
      const size_t each = messages[i].msg_hdr.msg_controllen > 0 ? notes[i].bytes : longest_;
      const Destination sender{ntohl(senders[i].sin_addr.s_addr), ntohs(senders[i].sin_port)};
      counters.bytes_received += total;
      for (size_t offset = 0; offset == 0 || offset < total; offset += each) {
        deliver(sender, &buffers_[i * longest_ + offset], std::min(each, total - offset));
      }
    }
    if (count < int(kMessages)) return;
  }
}

}  // namespace wiresum
