#include "nic.hpp"

#include <utility>

#include "hashes.hpp"

namespace sim {
namespace {

using wiresum::load_big;
using wiresum::store_big;

// Offsets in a frame.
constexpr size_t kIp = 14;
constexpr size_t kDestination = 30;
constexpr size_t kPorts = 34;

}  // namespace

Bytes headers(Address from, Address to, bool tcp, size_t size) {
  Bytes frame(tcp ? kTcpHeaders : kUdpHeaders);
  store_big<uint16_t>(&frame[kIp - 2], 0, 0x0800);
  uint8_t* ip = &frame[kIp];
  store_big<uint32_t>(ip, 0, 0x4500'0000 | (size - kIp));
  store_big<uint16_t>(ip, 4, 64 << 8 | (tcp ? 6 : 17));
  store_big(ip, 3, from.ip);
  store_big(ip, 4, to.ip);
  store_big<uint16_t>(ip, 5, softswitch::hashes::csum16(ip, kPorts - kIp));
  store_big(&frame[kPorts], 0, from.port);
  store_big(&frame[kPorts], 1, to.port);
  if (!tcp) store_big<uint16_t>(&frame[kPorts], 2, size - kPorts);
  return frame;
}

void Nic::receive(uint32_t /*port*/, Packet packet) {
  if (packet.sink != nullptr) {
    if (!packet.corrupted) packet.sink->take(packet);
    return;
  }
  const Bytes& frame = packet.frame;
  if (frame.size() < kUdpHeaders || load_big<uint32_t>(&frame[kDestination], 0) != ip) return;
  const auto listener = listeners.find(load_big<uint16_t>(&frame[kPorts], 1));
  if (listener == listeners.end()) return;
  listener->second(frame.data() + kUdpHeaders, frame.size() - kUdpHeaders);
}

void Nic::send(Packet packet) {
  if (noise_.chance == 0 || fraction(random_) >= noise_.chance)
    return link->send(std::move(packet));
  at(now() + noise_.delay, [this, packet = std::move(packet)] { link->send(packet); });
}

void Nic::activate(Source& source) {
  if (std::exchange(source.active, true)) return;
  sources_.push_back(&source);
  timer_.set(now());
}

// As with Linux's TCP small queues, a source has at most two packets in the link's queue.
void Nic::serve_sources() {
  Time next = kNever;
  for (size_t left = sources_.size(); left > 0; --left) {
    Source* source = sources_.front();
    sources_.pop_front();
    if (source->due <= now()) {
      source->active = source->send_next();
      source->active = source->active && source->send_next();
      source->due = link->idle_at();
    }
    if (!source->active) continue;
    sources_.push_back(source);
    next = std::min(next, source->due);
  }
  timer_.set(next);
}

}  // namespace sim
