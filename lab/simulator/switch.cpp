#include "switch.hpp"

#include <utility>

#include "nic.hpp"

namespace sim {

Switch::Switch(Clock clock) : clock_(std::move(clock)) { keep_ticking(); }

std::vector<Bytes> Switch::packet_out(uint32_t port, const Bytes& frame) {
  if (now() > last_block_ + clock_.rests_after) tick();  // or the clock would seem to have stopped
  process(port, frame);
  return std::exchange(to_controller_, {});
}

Bytes Switch::answer(uint32_t port, uint32_t from, uint32_t to, const Bytes& datagram) {
  Bytes frame = headers({from, 0}, {to, 0}, false, kUdpHeaders + datagram.size());
  frame.insert(frame.end(), datagram.begin(), datagram.end());
  Link* link = std::exchange(ports_.at(port), nullptr);
  process(port, frame);
  ports_[port] = link;
  if (to_controller_.empty()) throw Error("a switch does not answer a hello");
  Bytes answer(to_controller_.back().begin() + kUdpHeaders, to_controller_.back().end());
  to_controller_.pop_back();
  return answer;
}

void Switch::receive(uint32_t port, Packet packet) {
  headers_only_ = packet.sink != nullptr;
  if (!headers_only_) {
    last_block_ = now();
    keep_ticking();
  }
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
  if (now() < last_block_ + clock_.rests_after) keep_ticking();
}

void Switch::keep_ticking() { timer_.set((now() / clock_.period + 1) * clock_.period); }

}  // namespace sim
