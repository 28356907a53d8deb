// Background traffic, which competes with the ranks' for the links.
#pragma once

#include "transport.hpp"

namespace sim {

// It sends at a steady rate, with no congestion control.
class UdpFlow : public Sink {
 public:
  struct Settings {
    std::vector<uint32_t> destinations;  // it draws one for each burst
    uint64_t rate;                       // bits a second, of whole frames
    size_t payload;
    size_t burst;  // packets
  };

  UdpFlow(Nic& nic, uint16_t port, Settings settings, Random& random)
      : nic_(nic), port_(port), settings_(std::move(settings)), random_(random) {
    // The first burst is cut short, or all flows would change destinations at the same moment.
    left_ = 1 + random() % settings_.burst;
    draw_destination();
    at(now() + Time(random() % interval().count()), [this] { send(); });
  }

  void take(const Packet& /*packet*/) override { received_ += settings_.payload; }
  uint64_t received() const { return received_; }

 private:
  size_t size() const { return kUdpHeaders + settings_.payload; }
  Time interval() const { return Time(size() * 8'000'000'000 / settings_.rate + 1); }

  void draw_destination() {
    const uint32_t destination = settings_.destinations[random_() % settings_.destinations.size()];
    frame_ = headers({nic_.ip, port_}, {destination, port_}, false, size());
    frame_.resize(kUdpHeaders + sizeof(uint32_t));  // a switch looks for our magic number there
  }

  void send() {
    nic_.link->send({frame_, size(), this});
    if (--left_ == 0) {
      left_ = settings_.burst;
      draw_destination();
    }
    at(now() + interval(), [this] { send(); });
  }

  Nic& nic_;
  uint16_t port_;
  Settings settings_;
  Random& random_;
  Bytes frame_;
  size_t left_;  // of this burst
  uint64_t received_ = 0;
};

// It sends one message after the other, each to a destination drawn anew. With only one
// destination, the first message never ends.
class TcpFlow {
 public:
  TcpFlow(Transport::End source, std::vector<Transport::End> destinations, size_t size,
          const TransportSettings& settings, Random& random)
      : source_(source),
        destinations_(std::move(destinations)),
        size_(size),
        settings_(settings),
        random_(random) {
    send(destinations_.size() == 1 ? ~uint64_t{0} >> 1 : 1 + random() % size);
  }

  uint64_t received() const {
    uint64_t bytes = 0;
    for (const auto& [index, transport] : transports_) bytes += transport.received();
    return bytes;
  }

 private:
  void send(uint64_t size) {
    const size_t index = random_() % destinations_.size();
    const auto next = [this](const wiresum::Frame&) { send(size_); };
    const auto found =
        transports_.try_emplace(index, source_, destinations_[index], settings_, next);
    found.first->second.write({}, size);
  }

  Transport::End source_;
  std::vector<Transport::End> destinations_;
  size_t size_;
  TransportSettings settings_;
  Random& random_;
  std::map<size_t, Transport> transports_;
};

}  // namespace sim
