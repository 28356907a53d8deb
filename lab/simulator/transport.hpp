// What stands for TCP: a reliable stream of frames, with a fixed window and selective repeat.
#pragma once

#include "frame.hpp"
#include "nic.hpp"

namespace sim {

struct TransportSettings {
  size_t segment;      // bytes of payload
  size_t window;       // bytes unacknowledged
  Time least_timeout;  // for an ack, beyond a round trip
};

// One direction of a connection. Both ends are in this object: the packets carry only positions,
// and a frame is handed over once every position of it has arrived.
class Transport : public Sink, private Source {
 public:
  struct End {
    Nic& nic;
    Address address;
  };

  Transport(End from, End to, const TransportSettings& settings,
            std::function<void(wiresum::Frame)> deliver)
      : from_(from), to_(to), settings_(settings), deliver_(std::move(deliver)) {}

  void write(wiresum::Frame frame, uint64_t padding = 0);
  uint64_t received() const { return received_; }

  void take(const Packet& packet) override;

 private:
  struct Segment {
    uint64_t begin;
    uint64_t end;
    uint64_t serial = 0;  // counts the transmissions
    Time sent{};
  };

  bool send_next() override;
  bool has_more() const;
  void transmit(const Segment& segment, bool wants_ack);
  void take_segment(const Packet& packet);
  void take_ack(uint64_t serial);
  bool has_arrived(const Segment& segment) const;
  Time overdue_at() const;
  void probe();

  End from_;
  End to_;
  const TransportSettings& settings_;
  std::function<void(wiresum::Frame)> deliver_;

  // At the sender:
  std::deque<std::pair<uint64_t, wiresum::Frame>> frames_;  // with the position after each
  uint64_t written_ = 0;
  uint64_t sent_ = 0;
  uint64_t serials_ = 0;
  std::deque<Segment> in_flight_;  // by serial
  std::deque<Segment> lost_;
  size_t unacked_ = 0;  // bytes in those two
  Time round_trip_{};
  Time last_activity_{};
  int probes_ = 0;  // in a row; each doubles the timeout
  Timer<Transport, &Transport::probe> timer_{*this};

  // At the receiver:
  uint64_t received_ = 0;
  std::map<uint64_t, uint64_t> ahead_;  // segments beyond a gap
};

}  // namespace sim
