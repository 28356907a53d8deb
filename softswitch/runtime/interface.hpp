// A network interface as a source and sink of whole Ethernet frames.
#pragma once

#include <linux/if_packet.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace softswitch {

// Frames arrive in a mapped ring, which unlike a socket's buffer needs no root to be large.
class Interface {
 public:
  Interface(std::string name, int send_buffer);
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  ~Interface();

  int fd() const { return socket_; }

  // Each frame reaches the interface's queue, so the kernel counts any that is lost. These never
  // block: a full queue on one port must not stall the others. One thread may send at a time.
  void send(const uint8_t* frame, size_t size);
  void send(iovec* frames, size_t count);

  // The frames that found the ring full, since this was last asked.
  uint64_t take_overruns() const;

  // Calls visit(frame, size) for up to `most` waiting frames.
  template <typename Visit>
  void receive(size_t most, Visit visit) {
    for (; most > 0; --most) {
      uint8_t* cell = ring_ + next_ * cell_bytes_;
      auto* header = reinterpret_cast<tpacket2_hdr*>(cell);
      if ((__atomic_load_n(&header->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER) == 0) return;
      if (header->tp_snaplen == header->tp_len)
        visit(cell + header->tp_mac, size_t{header->tp_len});
      __atomic_store_n(&header->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
      next_ = (next_ + 1) % (kRingBytes / cell_bytes_);
    }
  }

  // A link that goes down leaves an error on the socket, which would wake every poll.
  void clear_error() const;

 private:
  // 256 jumbo frames: four times what a shaped link queues.
  static constexpr size_t kRingBytes = size_t{4} << 20;

  void attach();
  void add_sender();
  void bind_to_interface(int socket, uint16_t protocol) const;
  void find_room();

  std::string name_;
  int send_buffer_;
  int socket_ = -1;

  // A frame counts against its socket's buffer until it has left the interface's queue, and the
  // usual wmem_max holds half such a queue. So further sockets are opened as the queue needs them.
  std::vector<int> senders_;  // `socket_` is the first
  size_t sender_ = 0;
  int64_t room_ = 0;  // bytes that this sender's buffer surely has free

  uint8_t* ring_ = nullptr;
  size_t cell_bytes_ = 2048;
  size_t next_ = 0;
};

}  // namespace softswitch
