// One rank: the engine's core, driven by simulated packets. Its processor takes no time.
#pragma once

#include <unordered_map>

#include "core.hpp"
#include "transport.hpp"

namespace sim {

class Rank;

// The ranks of a communicator, and what they share.
struct Communicator {
  struct Memory {
    uint64_t rate;  // bits a second that a rank can copy to those on its host
    Time delay;
  };

  TransportSettings transport;
  Memory memory;
  std::vector<Rank*> ranks;
  size_t busy = 0;  // ranks in a call; the simulation stops when the last of them finishes
};

class Rank {
 public:
  struct Endpoint {
    Nic& nic;
    size_t host;
    uint16_t udp_port;  // the same along a rail
    uint16_t tcp_port;
  };

  // It becomes the communicator's next rank. `most_queued` datagrams fill its UDP socket.
  Rank(Communicator& communicator, std::shared_ptr<wiresum::Core> core, Endpoint endpoint,
       size_t most_queued);

  void call(wiresum::Collective collective);
  void pause(bool paused);
  void kill();

  // Of the latest call:
  wiresum::Outcome outcome;
  Time first_block = kNever;  // when it sent its first block of the tensor
  Time ended = kNever;

 private:
  void advance();
  void send(wiresum::Frame frame);
  void send_datagrams();
  void take(wiresum::Frame frame);
  void finish(wiresum::Outcome result);

  Communicator& communicator_;
  int rank_;
  Endpoint endpoint_;
  size_t most_queued_;
  std::deque<Time> leaving_;  // when each datagram in the link's queue will have left
  std::shared_ptr<wiresum::Core> core_;
  std::unordered_map<int, Transport> transports_;  // by peer, from its first frame
  Time memory_idle_at_{};
  bool in_call_ = false;
  int pauses_ = 0;
  bool dead_ = false;
  std::vector<wiresum::Frame> unread_frames_;  // during a pause
  std::vector<Bytes> unread_datagrams_;
  Timer<Rank, &Rank::advance> timer_{*this};
};

}  // namespace sim
