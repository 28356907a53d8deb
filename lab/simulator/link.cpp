#include "link.hpp"

namespace sim {

void Link::send(Packet packet) {
  const Time start = std::max(idle_at_, now());
  if (start - now() + duration(packet.size) > duration(shape.buffer)) {
    ++drops;
    return;
  }
  idle_at_ = start + duration(packet.size);
  ++packets;
  bytes += packet.size;
  if (capture) capture->add(start, packet.frame, packet.size);
  dispatch(std::move(packet));
}

// Only a link's next arrival is an event. So there are thousands of those, not millions.
void Link::dispatch(Packet packet) {
  Time arrival = idle_at_ + shape.delay;
  if (shape.jitter > Time::zero()) arrival += Time(random_() % shape.jitter.count());
  in_flight_.emplace_back(arrival, std::move(packet));
  if (in_flight_.size() == 1) await_next();
}

void Link::await_next() {
  at(in_flight_.front().first, [this] {
    Packet packet = std::move(in_flight_.front().second);
    in_flight_.pop_front();
    if (!in_flight_.empty()) await_next();
    deliver(std::move(packet));
  });
}

void Link::deliver(Packet packet) {
  std::chrono::duration<double, std::nano> hold{};
  int copies = 1;
  for (const auto& [handle, effect] : effects) {
    if (fraction(random_) >= effect->chance) continue;
    ++effect->touched;
    switch (effect->impairment) {
      case Impairment::kNone: break;
      case Impairment::kLose: return;
      case Impairment::kDuplicate: ++copies; break;
      case Impairment::kDelay: hold += effect->hold; break;
      case Impairment::kReorder: hold += effect->hold * (0.2 + 0.8 * fraction(random_)); break;
      case Impairment::kCorrupt:
        const size_t place = random_() % packet.size;
        if (place < packet.frame.size()) packet.frame[place] ^= 1U << random_() % 8;
        packet.corrupted = true;
        break;
    }
  }
  if (copies == 1 && hold == Time::zero()) return to_.receive(port_, std::move(packet));
  for (; copies > 0; --copies) {
    at(now() + std::chrono::round<Time>(hold), [this, packet] { to_.receive(port_, packet); });
  }
}

}  // namespace sim
