// One direction of a link: a queue that drops at its tail, a rate, a delay, and any faults.
#pragma once

#include <deque>
#include <optional>

#include "capture.hpp"

namespace sim {

class Link;
struct Packet;

// The receiver of TCP or of other traffic. No switch reads the payload of those packets, so they
// carry only their headers, and a pointer to their sink.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void take(const Packet& packet) = 0;
};

struct Packet {
  Bytes frame;
  size_t size = 0;  // on the wire
  Sink* sink = nullptr;
  bool corrupted = false;  // the receiver's checksum would fail

  // Of the transport:
  bool is_ack = false;
  bool wants_ack = false;
  uint64_t serial = 0;
  uint64_t begin = 0;
  uint64_t end = 0;
};

class Node {
 public:
  virtual ~Node() = default;
  virtual void receive(uint32_t port, Packet packet) = 0;

  // Takes the link that leaves by this port.
  virtual void attach(uint32_t port, Link& link) = 0;
};

class Link {
 public:
  struct Shape {
    uint64_t rate;  // bits a second
    Time delay;
    size_t buffer;  // bytes
    Time jitter;    // the most that is added to the delay; packets keep their order
  };

  // With `ns3_devices`, a pair of ns-3's point-to-point devices times the packets, to check ours.
  Link(Node& to, uint32_t port, Shape given, bool ns3_devices, Random& random);

  void send(Packet packet);

  Time duration(size_t size) const { return Time(size * kBitNanos / shape.rate); }
  Time idle_at() const { return idle_at_; }

  Shape shape;
  cables::Effects effects;
  std::optional<Capture> capture;
  uint64_t packets = 0;
  uint64_t bytes = 0;
  uint64_t drops = 0;

 private:
  static constexpr uint64_t kBitNanos = 8'000'000'000;  // a byte's nanoseconds, times the rate

  void await_next();
  void arrive();

  Node& to_;
  uint32_t port_;
  Random& random_;
  Time idle_at_{};
  uint64_t remainder_ = 0;  // what `idle_at_` lacks of a nanosecond, times the rate
  std::deque<std::pair<Time, Packet>> in_flight_;  // with their arrival times
  EventCore::Sender ns3_send_;
};

}  // namespace sim
