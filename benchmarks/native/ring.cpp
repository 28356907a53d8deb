// The least that an allreduce over TCP can do: a ring with no framing, checksum or agreement.
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

namespace {

constexpr size_t kPiece = 64 << 10;  // floats; longer and shorter pieces are no faster
constexpr int kPatience = 60'000;    // milliseconds

// Sends and receives as many floats at once. Returns false if a connection ends or stalls.
bool exchange(int ahead, int behind, const float* out, float* in, size_t count) {
  const size_t bytes = count * sizeof(float);
  for (size_t sent = 0, received = 0; sent < bytes || received < bytes;) {
    ssize_t gone = -1;
    ssize_t come = -1;
    if (sent < bytes) {
      const char* from = reinterpret_cast<const char*>(out) + sent;
      gone = send(ahead, from, bytes - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
      if (gone < 0 && errno != EAGAIN) return false;
    }
    if (received < bytes) {
      come = recv(behind, reinterpret_cast<char*>(in) + received, bytes - received, MSG_DONTWAIT);
      if (come == 0 || (come < 0 && errno != EAGAIN)) return false;
    }
    sent += std::max<ssize_t>(gone, 0);
    received += std::max<ssize_t>(come, 0);
    std::array<pollfd, 2> awaited{
        {{sent < bytes ? ahead : -1, POLLOUT, 0}, {received < bytes ? behind : -1, POLLIN, 0}}};
    if (gone < 0 && come < 0 && poll(awaited.data(), awaited.size(), kPatience) <= 0) return false;
  }
  return true;
}

}  // namespace

// `count` is a multiple of `size`.
extern "C" bool ring(int ahead, int behind, int rank, int size, float* values, size_t count) {
  static std::vector<float> arrived(kPiece);
  for (size_t first = 0; first < count; first += kPiece * size) {
    const size_t length = std::min(kPiece, (count - first) / size);
    const auto piece = [&](int turn) {
      return values + first + size_t((rank + 2 * size - turn) % size) * length;
    };
    for (int turn = 0; turn < 2 * (size - 1); ++turn) {
      float* next = piece(turn + 1);
      const bool adds = turn < size - 1;
      if (!exchange(ahead, behind, piece(turn), adds ? arrived.data() : next, length)) return false;
      if (adds) std::transform(next, next + length, arrived.data(), next, std::plus<>());
    }
  }
  return true;
}
