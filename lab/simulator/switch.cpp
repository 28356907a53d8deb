#include "switch.hpp"

#include <stdexcept>
#include <utility>

namespace sim {

Switch::Switch(softswitch::DeviceFactory factory, const Clock& clock)
    : factory_(factory), clock_(clock), device_(factory()) {
  at(now() + clock.period, [this] { tick(); });
}

softswitch::Device& Switch::device() {
  if (!device_) throw std::logic_error("a switch that is off cannot be asked");
  return *device_;
}

void Switch::receive(uint32_t port, Packet packet) {
  passing_ = packet.sink != nullptr ? &packet : nullptr;
  process(port, packet.frame);
  passing_ = nullptr;
  if (Link* exit = std::exchange(exit_, nullptr)) {
    packet.frame.swap(spare_);
    exit->send(std::move(packet));
  }
}

void Switch::process(uint32_t port, const Bytes& frame) {
  const auto micros = std::chrono::floor<std::chrono::microseconds>(now()).count();
  if (device_) device_->process(port, frame.data(), frame.size(), micros, *this);
}

void Switch::emit(uint32_t port, const uint8_t* frame, size_t size) {
  if (port >= ports.size()) {
    to_controller.emplace_back(frame, frame + size);
  } else if (passing_ != nullptr) {
    spare_.assign(frame, frame + size);
    exit_ = ports[port];
  } else {
    ports[port]->send({{frame, frame + size}, size});
  }
}

void Switch::tick() {
  if (ticking) process(clock_.port, clock_.frame);
  at(now() + clock_.period, [this] { tick(); });
}

}  // namespace sim
