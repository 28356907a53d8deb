// A switch: p4c's output as native code, and a generator of clock packets beside it. It takes no
// time.
#pragma once

#include "link.hpp"
#include "pipeline.hpp"

namespace sim {

class Switch : public Node, private softswitch::Output {
 public:
  struct Clock {
    uint32_t port;
    Bytes frame;
    Time period;
    Time rests_after;  // the last block, since no timer can then be running
  };

  explicit Switch(Clock clock);

  void receive(uint32_t port, Packet packet) override;
  void attach(uint32_t port, Link& link) override { ports_.at(port) = &link; }

  // Takes a frame from the controller. Returns all that has left for the controller since the last.
  std::vector<Bytes> packet_out(uint32_t port, const Bytes& frame);

  // What it would send straight back for this datagram. The link carries neither.
  Bytes answer(uint32_t port, uint32_t from, uint32_t to, const Bytes& datagram);

  std::shared_ptr<softswitch::Pipeline> pipeline;  // without one it is off, and loses every packet
  bool ticking = true;

 private:
  void emit(uint32_t port, const uint8_t* frame, size_t size) override;
  void tick();
  void keep_ticking();
  void process(uint32_t port, const Bytes& frame);

  Clock clock_;
  Time last_block_{};
  Timer<Switch, &Switch::tick> timer_{*this};
  std::array<Link*, 512> ports_{};    // by their numbers of nine bits
  std::vector<Bytes> to_controller_;  // whatever left by a port that has no link

  // A packet with a sink has only its headers go through the pipeline, and then takes them back.
  bool headers_only_ = false;
  Bytes headers_;         // as they came out
  Link* exit_ = nullptr;  // where they came out
};

}  // namespace sim
