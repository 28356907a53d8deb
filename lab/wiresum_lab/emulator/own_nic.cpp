// Preloaded into a rank, this makes its TCP connections start from the rank's own NIC.

#include <arpa/inet.h>
#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdlib>

namespace {

bool is_in_fabric(const sockaddr* peer, socklen_t size) {
  return peer != nullptr && size >= sizeof(sockaddr_in) && peer->sa_family == AF_INET &&
         ntohl(reinterpret_cast<const sockaddr_in*>(peer)->sin_addr.s_addr) >> 24 == 10;
}

void bind_to_own_nic(int socket) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): a preloaded library has no other way to be told
  const char* address = std::getenv("WIRESUM_NIC_ADDRESS");
  sockaddr_in own{};
  own.sin_family = AF_INET;
  if (address != nullptr && inet_pton(AF_INET, address, &own.sin_addr) == 1) {
    // If this fails, the connection still works, from the first NIC.
    (void)bind(socket, reinterpret_cast<const sockaddr*>(&own), sizeof(own));
  }
}

bool is_unbound_stream(int socket) {
  int type = 0;
  sockaddr_in own{};
  socklen_t type_size = sizeof(type), own_size = sizeof(own);
  return getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &type_size) == 0 && type == SOCK_STREAM &&
         getsockname(socket, reinterpret_cast<sockaddr*>(&own), &own_size) == 0 &&
         own.sin_addr.s_addr == INADDR_ANY && own.sin_port == 0;
}

}  // namespace

extern "C" int connect(int socket, const sockaddr* peer, socklen_t size) {
  static const auto original = reinterpret_cast<decltype(&connect)>(dlsym(RTLD_NEXT, "connect"));
  if (is_in_fabric(peer, size) && is_unbound_stream(socket)) bind_to_own_nic(socket);
  return original(socket, peer, size);
}
