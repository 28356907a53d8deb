#include "link.hpp"

namespace sim {

Link::Link(Node& to, uint32_t port, Shape given, bool ns3_devices, Random& random)
    : shape(given), to_(to), port_(port), random_(random) {
  if (ns3_devices) ns3_send_ = event_core->point_to_point(given.delay, [this] { arrive(); });
}

void Link::send(Packet packet) {
  const Time start = std::max(idle_at_, now());
  if (start - now() + duration(packet.size) > duration(shape.buffer)) {
    ++drops;
    return;
  }
  const uint64_t owed = packet.size * kBitNanos + remainder_;
  idle_at_ = start + Time(owed / shape.rate);
  remainder_ = owed % shape.rate;
  ++packets;
  bytes += packet.size;
  if (capture) capture->add(start, packet.frame, packet.size);

  Time arrival = idle_at_ + shape.delay;
  if (shape.jitter > Time::zero()) arrival += Time(random_() % shape.jitter.count());
  if (ns3_send_) ns3_send_(packet.size, shape.rate);
  in_flight_.emplace_back(arrival, std::move(packet));
  if (in_flight_.size() == 1) await_next();
}

// Only a link's next arrival is an event, so the event queue holds thousands, not millions.
void Link::await_next() {
  if (!ns3_send_) at(in_flight_.front().first, [this] { arrive(); });
}

void Link::arrive() {
  Packet packet = std::move(in_flight_.front().second);
  in_flight_.pop_front();
  if (!in_flight_.empty()) await_next();

  const cables::Fate fate = cables::impair(effects, packet.frame, packet.size, random_);
  packet.corrupted |= fate.corrupted;
  if (fate.copies == 1 && fate.hold == Time::zero()) return to_.receive(port_, std::move(packet));
  for (int copy = 0; copy < fate.copies; ++copy) {
    at(now() + std::chrono::round<Time>(fate.hold), [this, packet] { to_.receive(port_, packet); });
  }
}

}  // namespace sim
