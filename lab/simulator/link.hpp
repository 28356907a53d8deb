// One direction of a link: a queue that drops at its tail, a rate, a delay, and any faults.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "capture.hpp"

namespace sim {

struct Packet;

// Takes packets whose payload no switch reads, and which therefore carry only headers.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void take(const Packet& packet) = 0;
};

struct Packet {
  Bytes frame;
  size_t size = 0;  // on the wire
  Sink* sink = nullptr;
  bool corrupted = false;  // the sink's checksum would tell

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
};

enum class Impairment : uint8_t { kNone, kLose, kDuplicate, kDelay, kReorder, kCorrupt };

struct Effect {
  Impairment impairment;
  double chance;
  Time hold;
  uint64_t touched = 0;  // packets
};

class Link {
 public:
  struct Shape {
    uint64_t rate;  // bits a second
    Time delay;
    size_t buffer;  // bytes
    Time jitter;    // the most that is added to the delay; packets keep their order
  };

  Link(Node& to, uint32_t port, Shape given, Random& random)
      : shape(given), to_(to), port_(port), random_(random) {}
  virtual ~Link() = default;

  void send(Packet packet);

  Time duration(size_t bytes) const { return Time(bytes * 8'000'000'000 / shape.rate); }
  Time idle_at() const { return idle_at_; }

  Shape shape;
  std::map<uint64_t, Effect*> effects;
  std::unique_ptr<Capture> capture;
  uint64_t packets = 0;
  uint64_t bytes = 0;
  uint64_t drops = 0;

 protected:
  // Sees to it that the packet, which the queue has taken, is delivered when it gets there.
  virtual void dispatch(Packet packet);
  void deliver(Packet packet);

 private:
  void await_next();

  Node& to_;
  uint32_t port_;
  Random& random_;
  Time idle_at_{};
  std::deque<std::pair<Time, Packet>> in_flight_;  // with their arrivals
};

// The same, but timed by a pair of ns-3's own point-to-point devices. It checks ours.
std::unique_ptr<Link> stock_link(Node& to, uint32_t port, Link::Shape shape, Random& random);

}  // namespace sim
