// A host's end of its link, and the little that a kernel does for it.
#pragma once

#include <functional>

#include "link.hpp"

namespace sim {

// Ethernet and IPv4, and then UDP or TCP with timestamps.
constexpr size_t kUdpHeaders = 42;
constexpr size_t kTcpHeaders = 66;

struct Address {
  uint32_t ip;
  uint16_t port;
};

// The headers of a packet of `size` bytes in all.
Bytes headers(Address from, Address to, bool tcp, size_t size);

// A socket with data waiting. Its NIC asks it for packets whenever the link has room.
class Source {
 public:
  virtual ~Source() = default;

  // Sends one packet at most. Returns whether it has another.
  virtual bool send_next() = 0;

  bool active = false;
  Time due{};  // when its last packet has left
};

class Nic : public Node {
 public:
  using Listener = std::function<void(const uint8_t* datagram, size_t size)>;

  Nic(uint32_t address, Random& random) : ip(address), random_(random) {}

  void receive(uint32_t port, Packet packet) override;
  void attach(uint32_t /*port*/, Link& own) override { link = &own; }

  // Noise makes each packet that goes through `send` leave late, with this chance.
  void set_noise(double chance, Time delay) { noise_ = {chance, delay}; }
  void send(Packet packet);

  // Active sources take turns, and keep the link's queue short.
  void activate(Source& source);

  uint32_t ip;
  Link* link = nullptr;
  std::map<uint16_t, Listener> listeners;  // by UDP port

 private:
  struct Noise {
    double chance;
    Time delay;
  };

  void serve_sources();

  Random& random_;
  Noise noise_{};
  std::deque<Source*> sources_;
  Timer<Nic, &Nic::serve_sources> timer_{*this};
};

}  // namespace sim
