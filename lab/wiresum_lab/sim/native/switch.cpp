#include "switch.hpp"

#include <stdexcept>
#include <utility>

namespace sim {

Switch::Switch(softswitch::DeviceFactory factory, const Generator& generator)
    : factory_(factory), generator_(generator), device_(factory()) {
  at(now() + generator.period, [this] { tick(); });
}

softswitch::Device& Switch::device() {
  if (!device_) throw std::logic_error("a switch that is off cannot be asked");
  return *device_;
}

void Switch::receive(uint32_t port, Packet packet) {
  passing_ = packet.endpoint != nullptr ? &packet : nullptr;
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
  if (ticking) process(generator_.port, generator_.frame);
  at(now() + generator_.period, [this] { tick(); });
}

}  // namespace sim
