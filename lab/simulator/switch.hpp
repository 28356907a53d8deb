// A switch: p4c's output as native code, and a packet clock beside it. It takes no time.
#pragma once

#include "device.hpp"
#include "link.hpp"

namespace sim {

class Switch : public Node, private softswitch::Output {
 public:
  struct Clock {
    uint32_t port;
    Bytes frame;
    Time period;
  };

  Switch(softswitch::DeviceFactory factory, const Clock& clock);

  void receive(uint32_t port, Packet packet) override;

  // Off, it loses every packet. On again, it has lost its entries and its slots.
  void power(bool on) { device_.reset(on ? factory_() : nullptr); }
  softswitch::Device& device();

  std::vector<Link*> ports;
  std::vector<Bytes> to_controller;  // whatever left by a port that has no link
  bool ticking = true;

 private:
  void emit(uint32_t port, const uint8_t* frame, size_t size) override;
  void tick();
  void process(uint32_t port, const Bytes& frame);

  softswitch::DeviceFactory factory_;
  const Clock& clock_;
  std::unique_ptr<softswitch::Device> device_;
  Packet* passing_ = nullptr;  // the one in the pipeline, if it has only headers
  Link* exit_ = nullptr;       // of that one
  Bytes spare_;
};

}  // namespace sim
