// A network interface as a source and sink of whole Ethernet frames.
#pragma once

#include <poll.h>

#include <chrono>
#include <deque>
#include <optional>
#include <vector>

#include "packet_socket.hpp"

namespace softswitch {

class Interface {
 public:
  // Without `batches`, whatever is longer than the MTU is dropped, and half the memory is saved.
  Interface(std::string name, int send_buffer, bool batches);

  // Adds the descriptors that become readable when frames wait.
  void add_to(std::vector<pollfd>& polled) const;

  // Each frame reaches the interface's queue, so the kernel counts any that is lost. It never
  // blocks: a full queue on one port must not stall the others. One thread may send at a time.
  // `origins` has a number for each frame, in rising order. Those with the same may leave as a
  // batch.
  void send(const iovec* frames, const uint64_t* origins, size_t count);

  // The frames and batches that found no room, since this was last asked.
  uint64_t take_overruns() const;

  // How long the oldest frame has waited, if there is one.
  std::optional<std::chrono::nanoseconds> waited();

  // Visits up to `most` waiting frames or batches, in the order in which they came.
  void receive(size_t most, const Visit& visit);

 private:
  void add_sender();
  void find_room();
  ReceiveRing* earliest();

  std::string name_;
  int send_buffer_;

  // A ring's cells are all of one size, so frames have one ring, and batches may have a second.
  std::deque<ReceiveRing> rings_;

  // A frame counts against its socket's buffer until it has left the interface's queue, and the
  // usual wmem_max holds half such a queue. So further sockets are opened as the queue needs them.
  std::deque<PacketSocket> senders_;
  size_t sender_ = 0;
  int64_t room_ = 0;  // bytes that this sender's buffer surely has free
  std::vector<Joined> joined_;
};

// A link that goes down leaves an error on its sockets, which would wake every poll.
void clear_errors(const std::vector<pollfd>& polled);

}  // namespace softswitch
