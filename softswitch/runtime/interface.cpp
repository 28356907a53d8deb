#include "interface.hpp"

#include <linux/if_ether.h>
#include <linux/sockios.h>
#include <netinet/ip.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <tuple>
#include <utility>

namespace softswitch {
namespace {

// The usual wmem_max. Asking for less would only take more sockets.
constexpr int kLeastSendBuffer = 212'992;

constexpr size_t kMessagesAtOnce = 16;

// The most that the kernel charges a socket for so many bytes.
int64_t charge_for(size_t bytes) { return 2 * int64_t(bytes) + 2048; }

}  // namespace

Interface::Interface(std::string name, int send_buffer, bool batches)
    : name_(std::move(name)),
      send_buffer_(std::max(send_buffer, kLeastSendBuffer)),
      joined_(kMessagesAtOnce) {
  add_sender();
  const auto longest_frame = uint32_t(ETH_HLEN + senders_.front().mtu());
  rings_.emplace_back(name_, 0, longest_frame);
  if (batches) rings_.emplace_back(name_, longest_frame + 1, ETH_HLEN + IP_MAXPACKET);
}

void Interface::add_to(std::vector<pollfd>& polled) const {
  for (const ReceiveRing& ring : rings_) polled.push_back({ring.socket().fd(), POLLIN, 0});
}

void Interface::add_sender() {
  const PacketSocket& sender = senders_.emplace_back(name_);
  sender.set(SOL_SOCKET, SO_SNDBUF, send_buffer_);
  sender.bind(0);
}

// The senders take turns, so the next one is that whose frames have had the longest to leave.
void Interface::find_room() {
  for (size_t tried = 0; room_ <= 0; ++tried) {
    if (tried < senders_.size()) {
      sender_ = (sender_ + 1) % senders_.size();
    } else {
      sender_ = senders_.size();
      add_sender();
    }
    int used = 0;
    ioctl(senders_[sender_].fd(), SIOCOUTQ, &used);
    // The kernel takes a frame of any size while the buffer has more than a byte free.
    room_ = senders_[sender_].get<int>(SOL_SOCKET, SO_SNDBUF) - used - 1;
  }
}

// Room is found beforehand, since sendmmsg does not say why it stopped short.
void Interface::send(const iovec* frames, const uint64_t* origins, size_t count) {
  std::array<mmsghdr, kMessagesAtOnce> messages;
  for (size_t done = 0; done < count;) {
    find_room();
    size_t ready = 0;
    for (; ready < messages.size() && done < count && room_ > 0; ++ready) {
      const uint64_t* last = std::upper_bound(origins + done, origins + count, origins[done]);
      Joined& joined = joined_[ready];
      done += joined.take(frames + done, last - origins - done);
      messages[ready] = {};
      messages[ready].msg_hdr.msg_iov = joined.parts();
      messages[ready].msg_hdr.msg_iovlen = joined.part_count();
      room_ -= charge_for(joined.bytes());
    }
    for (size_t next = 0; next < ready; ++next) {  // it stops at a message that the queue drops
      next += std::max(sendmmsg(senders_[sender_].fd(), &messages[next], ready - next, 0), 0);
    }
  }
}

// A ring that seemed empty is looked at again, in case it was filled just before the other.
ReceiveRing* Interface::earliest() {
  const tpacket2_hdr* batch = rings_.back().front();
  const tpacket2_hdr* frame = rings_.front().front();
  if (batch == nullptr && frame != nullptr) batch = rings_.back().front();
  if (batch == nullptr) return frame != nullptr ? &rings_.front() : nullptr;
  const bool frame_first = frame != nullptr && std::tie(frame->tp_sec, frame->tp_nsec) <=
                                                   std::tie(batch->tp_sec, batch->tp_nsec);
  return frame_first ? &rings_.front() : &rings_.back();
}

std::optional<std::chrono::nanoseconds> Interface::waited() {
  const ReceiveRing* ring = earliest();
  if (ring == nullptr) return {};
  const auto came = std::chrono::seconds(ring->front()->tp_sec) +
                    std::chrono::nanoseconds(ring->front()->tp_nsec);
  // The kernel stamps frames by the time of day, which can be set back.
  return std::max(std::chrono::system_clock::now().time_since_epoch() - came,
                  std::chrono::nanoseconds::zero());
}

void Interface::receive(size_t most, const Visit& visit) {
  for (ReceiveRing* ring = nullptr; most > 0 && (ring = earliest()) != nullptr; --most) {
    ring->pop(visit);
  }
}

uint64_t Interface::take_overruns() const {
  uint64_t overruns = 0;
  for (const ReceiveRing& ring : rings_) {
    overruns += ring.socket().get<tpacket_stats>(SOL_PACKET, PACKET_STATISTICS).tp_drops;
  }
  return overruns;
}

void clear_errors(const std::vector<pollfd>& polled) {
  for (const pollfd& each : polled) {
    int error = 0;
    socklen_t size = sizeof(error);
    if ((each.revents & POLLERR) != 0) getsockopt(each.fd, SOL_SOCKET, SO_ERROR, &error, &size);
  }
}

}  // namespace softswitch
