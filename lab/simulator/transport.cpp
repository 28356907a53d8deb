#include "transport.hpp"

namespace sim {
namespace {

constexpr uint64_t kSegmentsPerAck = 4;
constexpr int kMostDoublings = 5;

}  // namespace

void Transport::write(wiresum::Frame frame, uint64_t padding) {
  written_ += sizeof(frame.header) + frame.body.size() + padding;
  frames_.emplace_back(written_, std::move(frame));
  if (has_more()) from_.nic.activate(*this);
}

bool Transport::has_more() const {
  return !lost_.empty() || (sent_ < written_ && unacked_ < settings_.window);
}

bool Transport::send_next() {
  if (!has_more()) return false;
  if (lost_.empty()) {
    const uint64_t length = std::min<uint64_t>(settings_.segment, written_ - sent_);
    lost_.push_back({sent_, sent_ + length});
    sent_ += length;
    unacked_ += length;
  }
  Segment& segment = in_flight_.emplace_back(lost_.front());
  lost_.pop_front();
  segment.serial = ++serials_;
  segment.sent = now();
  transmit(segment, serials_ % kSegmentsPerAck == 0 || !has_more());
  return has_more();
}

void Transport::transmit(const Segment& segment, bool wants_ack) {
  const size_t size = kTcpHeaders + segment.end - segment.begin;
  Packet packet{headers(from_.address, to_.address, true, size), size, this};
  packet.wants_ack = wants_ack;
  packet.serial = segment.serial;
  packet.begin = segment.begin;
  packet.end = segment.end;
  from_.nic.send(std::move(packet));
  last_activity_ = now();
  timer_.set(overdue_at());
}

void Transport::take(const Packet& packet) {
  packet.is_ack ? take_ack(packet.serial) : take_segment(packet);
}

void Transport::take_segment(const Packet& packet) {
  if (packet.begin == received_) {
    received_ = packet.end;
  } else if (packet.begin > received_) {
    ahead_.emplace(packet.begin, packet.end);
  }
  for (; !ahead_.empty() && ahead_.begin()->first == received_; ahead_.erase(ahead_.begin())) {
    received_ = ahead_.begin()->second;
  }
  if (packet.wants_ack) {
    Packet ack{headers(to_.address, from_.address, true, kTcpHeaders), kTcpHeaders, this};
    ack.is_ack = true;
    ack.serial = packet.serial;
    to_.nic.link->send(std::move(ack));
  }
  while (!frames_.empty() && frames_.front().first <= received_) {
    wiresum::Frame frame = std::move(frames_.front().second);
    frames_.pop_front();
    deliver_(std::move(frame));
  }
}

// An ack settles every earlier transmission: it has arrived, or else it is lost.
void Transport::take_ack(uint64_t serial) {
  for (; !in_flight_.empty() && in_flight_.front().serial <= serial; in_flight_.pop_front()) {
    const Segment& segment = in_flight_.front();
    if (segment.serial == serial) round_trip_ = now() - segment.sent;
    if (has_arrived(segment)) {
      unacked_ -= segment.end - segment.begin;
    } else {
      lost_.push_back(segment);
    }
  }
  probes_ = 0;
  last_activity_ = now();
  timer_.set(overdue_at());
  if (has_more()) from_.nic.activate(*this);
}

bool Transport::has_arrived(const Segment& segment) const {
  return segment.end <= received_ || ahead_.count(segment.begin) > 0;
}

Time Transport::overdue_at() const {
  if (in_flight_.empty()) return kNever;
  return last_activity_ + (settings_.least_timeout + round_trip_) * (1 << probes_);
}

// A tail loss probe: the newest segment goes again, and its ack settles all the others.
void Transport::probe() {
  if (now() < overdue_at()) return timer_.set(overdue_at());
  probes_ = std::min(probes_ + 1, kMostDoublings);
  transmit(in_flight_.back(), true);
}

}  // namespace sim
