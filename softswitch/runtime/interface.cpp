#include "interface.hpp"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>

namespace softswitch {
namespace {

constexpr size_t kBlockBytes = size_t{128} << 10;  // holds a cell for the largest MTU
constexpr size_t kCellHeaderBytes = 128;

// The usual wmem_max. Asking for less would only take more sockets.
constexpr int kLeastSendBuffer = 212'992;

// The most that the kernel charges a socket for a frame.
int64_t charge_for(const iovec& frame) { return 2 * int64_t(frame.iov_len) + 2048; }

void require(bool succeeded, const std::string& name) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), "interface " + name);
}

template <typename T>
bool set_option(int socket, int level, int option, const T& value) {
  return setsockopt(socket, level, option, &value, sizeof(value)) == 0;
}

template <typename T>
T get_option(int socket, int level, int option) {
  T value{};
  socklen_t size = sizeof(value);
  getsockopt(socket, level, option, &value, &size);
  return value;
}

}  // namespace

Interface::Interface(std::string name, int send_buffer)
    : name_(std::move(name)), send_buffer_(std::max(send_buffer, kLeastSendBuffer)) {
  try {
    attach();
  } catch (...) {
    for (const int sender : senders_) close(sender);
    throw;
  }
}

void Interface::attach() {
  add_sender();
  socket_ = senders_.front();

  ifreq request{};
  name_.copy(request.ifr_name, IFNAMSIZ - 1);
  require(ioctl(socket_, SIOCGIFMTU, &request) == 0, name_);
  while (cell_bytes_ < request.ifr_mtu + kCellHeaderBytes) cell_bytes_ *= 2;

  const tpacket_req ring{kBlockBytes, kRingBytes / kBlockBytes, unsigned(cell_bytes_),
                         unsigned(kRingBytes / cell_bytes_)};
  require(set_option(socket_, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1) &&
              set_option(socket_, SOL_PACKET, PACKET_VERSION, int{TPACKET_V2}) &&
              set_option(socket_, SOL_PACKET, PACKET_RX_RING, ring),
          name_);
  bind_to_interface(socket_, ETH_P_ALL);

  void* mapped = mmap(nullptr, kRingBytes, PROT_READ | PROT_WRITE, MAP_SHARED, socket_, 0);
  require(mapped != MAP_FAILED, name_);
  ring_ = static_cast<uint8_t*>(mapped);
}

void Interface::add_sender() {
  const int sender = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  require(sender >= 0, name_);
  senders_.push_back(sender);
  require(set_option(sender, SOL_SOCKET, SO_SNDBUF, send_buffer_), name_);
  bind_to_interface(sender, 0);  // with no protocol, it receives nothing
}

void Interface::bind_to_interface(int socket, uint16_t protocol) const {
  sockaddr_ll address{};
  address.sll_family = AF_PACKET;
  address.sll_protocol = htons(protocol);
  address.sll_ifindex = int(if_nametoindex(name_.c_str()));
  require(bind(socket, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0, name_);
}

Interface::~Interface() {
  munmap(ring_, kRingBytes);
  for (const int sender : senders_) close(sender);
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
    ioctl(senders_[sender_], SIOCOUTQ, &used);
    // The kernel takes a frame of any size while the buffer has more than a byte free.
    room_ = get_option<int>(senders_[sender_], SOL_SOCKET, SO_SNDBUF) - used - 1;
  }
}

void Interface::send(const uint8_t* frame, size_t size) {
  iovec whole{const_cast<uint8_t*>(frame), size};
  send(&whole, 1);
}

// Room is found beforehand, since sendmmsg does not say why it stopped short.
void Interface::send(iovec* frames, size_t count) {
  std::array<mmsghdr, 16> messages;
  for (size_t done = 0; done < count;) {
    find_room();
    size_t batch = 0;
    for (; batch < messages.size() && done + batch < count && room_ > 0; ++batch) {
      messages[batch] = {};
      messages[batch].msg_hdr.msg_iov = &frames[done + batch];
      messages[batch].msg_hdr.msg_iovlen = 1;
      room_ -= charge_for(frames[done + batch]);
    }
    // It stops at a frame that the queue drops.
    const int sent = std::max(sendmmsg(senders_[sender_], messages.data(), batch, 0), 0);
    done += std::min<size_t>(batch, sent + 1);
  }
}

uint64_t Interface::take_overruns() const {
  return get_option<tpacket_stats>(socket_, SOL_PACKET, PACKET_STATISTICS).tp_drops;
}

void Interface::clear_error() const { get_option<int>(socket_, SOL_SOCKET, SO_ERROR); }

}  // namespace softswitch
