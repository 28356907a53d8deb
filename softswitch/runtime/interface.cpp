#include "interface.hpp"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

namespace softswitch {
namespace {

constexpr size_t kBlockBytes = size_t{128} << 10;  // holds a cell for the largest MTU
constexpr size_t kCellHeaderBytes = 128;

void require(bool succeeded, const std::string& name) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), "interface " + name);
}

template <typename T>
bool set_option(int socket, int level, int option, const T& value) {
  return setsockopt(socket, level, option, &value, sizeof(value)) == 0;
}

}  // namespace

Interface::Interface(const std::string& name, int send_buffer)
    : socket_(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  require(socket_ >= 0, name);
  try {
    attach(name, send_buffer);
  } catch (...) {
    close(socket_);
    throw;
  }
}

void Interface::attach(const std::string& name, int send_buffer) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  require(ioctl(socket_, SIOCGIFMTU, &request) == 0, name);
  while (cell_bytes_ < request.ifr_mtu + kCellHeaderBytes) cell_bytes_ *= 2;

  const tpacket_req ring{kBlockBytes, kRingBytes / kBlockBytes, unsigned(cell_bytes_),
                         unsigned(kRingBytes / cell_bytes_)};
  require(set_option(socket_, SOL_SOCKET, SO_SNDBUF, send_buffer) &&
              set_option(socket_, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1) &&
              set_option(socket_, SOL_PACKET, PACKET_VERSION, int{TPACKET_V2}) &&
              set_option(socket_, SOL_PACKET, PACKET_RX_RING, ring),
          name);

  sockaddr_ll address{};
  address.sll_family = AF_PACKET;
  address.sll_protocol = htons(ETH_P_ALL);
  address.sll_ifindex = int(if_nametoindex(name.c_str()));
  require(bind(socket_, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0, name);

  void* mapped = mmap(nullptr, kRingBytes, PROT_READ | PROT_WRITE, MAP_SHARED, socket_, 0);
  require(mapped != MAP_FAILED, name);
  ring_ = static_cast<uint8_t*>(mapped);
}

Interface::~Interface() {
  munmap(ring_, kRingBytes);
  close(socket_);
}

void Interface::send(const uint8_t* frame, size_t size) const { ::send(socket_, frame, size, 0); }

void Interface::send(std::vector<iovec>& frames) const {
  std::array<mmsghdr, 16> messages;
  for (size_t done = 0; done < frames.size();) {
    const size_t count = std::min(messages.size(), frames.size() - done);
    for (size_t i = 0; i < count; ++i) {
      messages[i] = {};
      messages[i].msg_hdr.msg_iov = &frames[done + i];
      messages[i].msg_hdr.msg_iovlen = 1;
    }
    // It stops at a frame that the queue drops.
    done += std::min<size_t>(count, std::max(sendmmsg(socket_, messages.data(), count, 0), 0) + 1);
  }
}

void Interface::clear_error() const {
  int error = 0;
  socklen_t size = sizeof(error);
  getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &size);
}

}  // namespace softswitch
