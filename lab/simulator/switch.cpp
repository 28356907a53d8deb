#include "switch.hpp"

#include <utility>

namespace sim {

Switch::Switch(Clock clock) : clock_(std::move(clock)) {
  at(now() + clock_.period, [this] { tick(); });
}

std::vector<Bytes> Switch::packet_out(uint32_t port, const Bytes& frame) {
  process(port, frame);
  return std::exchange(to_controller_, {});
}

void Switch::receive(uint32_t port, Packet packet) {
  headers_only_ = packet.sink != nullptr;
  process(port, packet.frame);
  headers_only_ = false;
  if (Link* exit = std::exchange(exit_, nullptr)) {
    packet.frame.swap(headers_);
    exit->send(std::move(packet));
  }
}

void Switch::process(uint32_t port, const Bytes& frame) {
  const auto micros = std::chrono::floor<std::chrono::microseconds>(now()).count();
  if (!pipeline) return;
  pipeline->with_device([&](softswitch::Device& device) {
    device.process(port, frame.data(), frame.size(), micros, *this);
  });
}

void Switch::emit(uint32_t port, const uint8_t* frame, size_t size) {
  if (ports_.at(port) == nullptr) {
    to_controller_.emplace_back(frame, frame + size);
  } else if (headers_only_) {
    headers_.assign(frame, frame + size);
    exit_ = ports_[port];
  } else {
    ports_[port]->send({{frame, frame + size}, size});
  }
}

void Switch::tick() {
  if (ticking) process(clock_.port, clock_.frame);
  at(now() + clock_.period, [this] { tick(); });
}

}  // namespace sim
