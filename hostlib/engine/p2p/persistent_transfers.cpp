#include "persistent_transfers.hpp"

#include <algorithm>
#include <utility>

namespace wiresum {
namespace {

// In bytes.
constexpr size_t kLongestBounced = 64 << 10;
constexpr size_t kBounceRoom = 256 << 10;
constexpr size_t kPiece = 128 << 10;

constexpr uint64_t kMostBounced = 64;  // trips
constexpr uint64_t kPiecesAhead = 16;

size_t bytes_of(const Route& route) { return route.tensor.count() * size_of(route.tensor.dtype()); }

uint64_t pieces_of(const Route& route) {
  return std::max<size_t>(1, ceil_div(bytes_of(route), kPiece));
}

// How many trips the receiver keeps for a receive that has not started.
uint64_t bounces_of(const Route& route) {
  if (route.ready || bytes_of(route) > kLongestBounced) return 0;
  return std::min(kMostBounced, kBounceRoom / std::max<size_t>(1, bytes_of(route)));
}

Slice piece_of(const Route& route, uint64_t number) {
  const size_t most = kPiece / size_of(route.tensor.dtype());
  const size_t first = number % pieces_of(route) * most;
  return {&route.tensor, first, std::min(most, route.tensor.count() - first)};
}

}  // namespace

void Routes::submit(uint64_t ticket, const Trip& trip) {
  const Route& route = *trip.route;
  if (outlets_.size() + inlets_.size() > forget_at_) forget_dropped();
  if (route.sending) {
    Outlet& outlet = outlets_[route.number];
    start(ticket, outlet, trip);
    send_cleared(outlet);
  } else {
    Inlet& inlet = inlets_[{route.peer, route.number}];
    start(ticket, inlet, trip);
    start_receiving(inlet);
    if (route.ready) unvouched_.emplace(route.peer, route.number);
  }
}

// Both ends know what is cleared without a word.
void Routes::start(uint64_t ticket, End& end, const Trip& trip) {
  const Route& route = *trip.route;
  end.route = trip.route;
  end.ticket = ticket;
  end.moved = end.trips++ * pieces_of(route);
  end.cleared = std::max(end.cleared, route.ready ? end.moved + kPiecesAhead : bounces_of(route));
  if (route.sending) {
    sends_.emplace(ticket, route.peer);
  } else {
    receives_.insert(ticket);
  }
}

void Routes::start_receiving(Inlet& inlet) {
  const Route& route = *inlet.route;
  if (inlet.trips <= inlet.refused) return finish(inlet.ticket, route, true);
  clear_ahead(inlet);
  if (inlet.bounced.empty()) return;
  take_piece(inlet, inlet.bounced.front());
  inlet.bounced.pop_front();
}

void Routes::submit(uint64_t ticket, const Inquiry& inquiry) {
  const Route& route = *inquiry.route;
  Outlet& outlet = outlets_.at(route.number);
  outlet.inquiry = ticket;
  sends_.emplace(ticket, route.peer);
  settle_inquiry(outlet);
  if (outlet.inquiry) mail_.send(route.peer, FrameKind::kInquiry, route.number, outlet.trips);
}

void Routes::receive(Frame frame) {
  const auto [size, kind, number, index, check] = frame.header;
  if (kind == FrameKind::kLoad || kind == FrameKind::kReadyLoad) return take_load(frame);
  if (kind == FrameKind::kInquiry)
    return mail_.send(frame.peer, FrameKind::kReceipt, number, index);

  Outlet& outlet = outlets_[number];
  if (kind == FrameKind::kClear) {
    outlet.cleared = std::max(outlet.cleared, index);
    send_cleared(outlet);
  } else if (kind == FrameKind::kUnready) {
    take_refusal(outlet, index);
  } else {
    outlet.answered = std::max(outlet.answered, index);
    settle_inquiry(outlet);
  }
}

void Routes::send_cleared(Outlet& outlet) {
  if (!outlet.ticket || outlet.moved >= outlet.cleared) return;
  const Route& route = *outlet.route;
  const FrameKind kind = route.ready ? FrameKind::kReadyLoad : FrameKind::kLoad;
  const Slice piece = piece_of(route, outlet.moved++);
  const uint8_t* values = piece.read(spare_);
  mail_.send(route.peer, kind, route.number, outlet.trips - 1, {values, values + piece.bytes()});
  if (outlet.moved == outlet.trips * pieces_of(route)) {
    finish(outlet.ticket, route, std::exchange(outlet.refused, false));
  } else {
    flowing_.insert(route.number);
  }
}

bool Routes::send_more() {
  if (flowing_.empty()) return false;
  for (const uint64_t number : std::exchange(flowing_, {})) {
    if (const auto found = outlets_.find(number); found != outlets_.end())
      send_cleared(found->second);
  }
  return true;
}

void Routes::take_load(Frame& frame) {
  const auto [size, kind, number, trip, check] = frame.header;
  Inlet& inlet = inlets_[{frame.peer, number}];
  if (trip < inlet.refused) return;
  if (inlet.ticket) {
    take_piece(inlet, frame.body);
  } else if (kind == FrameKind::kLoad) {
    inlet.bounced.push_back(std::move(frame.body));
  } else {
    inlet.refused = trip + 1;
    mail_.send(frame.peer, FrameKind::kUnready, number, trip);
  }
}

void Routes::take_piece(Inlet& inlet, const Bytes& piece) {
  const Route& route = *inlet.route;
  const Slice target = piece_of(route, inlet.moved++);
  if (piece.size() != target.bytes())
    throw std::runtime_error("a peer sent a piece of the wrong length");
  target.write(spare_, [&](uint8_t* to) { std::copy(piece.begin(), piece.end(), to); });

  if (inlet.moved == inlet.trips * pieces_of(route)) return finish(inlet.ticket, route, false);
  clear_ahead(inlet);
}

// For a short route this happens at a start, where the frame can share a packet with a send.
void Routes::clear_ahead(Inlet& inlet) {
  const Route& route = *inlet.route;
  const uint64_t bounces = bounces_of(route);
  const uint64_t ahead = bounces > 0 ? bounces : kPiecesAhead;
  uint64_t until = inlet.moved + ahead;
  if (bounces == 0) until = std::min(until, inlet.trips * pieces_of(route));
  if (inlet.cleared >= until || inlet.cleared > inlet.moved + ahead / 2) return;
  inlet.cleared = until;
  mail_.send(route.peer, FrameKind::kClear, route.number, until);
}

// A short trip has ended here by now, so the next outcome on its route must tell.
void Routes::take_refusal(Outlet& outlet, uint64_t trip) {
  if (outlet.ticket && trip + 1 == outlet.trips) {
    outlet.refused = false;
    finish(outlet.ticket, *outlet.route, true);
  } else {
    outlet.refused = true;
  }
}

void Routes::settle_inquiry(Outlet& outlet) {
  if (!outlet.inquiry || outlet.answered < outlet.trips) return;
  finish(outlet.inquiry, *outlet.route, std::exchange(outlet.refused, false));
}

void Routes::finish(std::optional<uint64_t>& ticket, const Route& route, bool refused) {
  if (!ticket) return;
  Outcome& outcome = outcomes_.emplace_back(*ticket, Outcome{}).second;
  sends_.erase(*ticket);
  receives_.erase(*ticket);
  ticket.reset();
  if (!refused) return;
  outcome = {Status::kUnready, {rank_, route.peer}, {std::to_string(route.tag)}};
  if (!route.sending) std::swap(outcome.ranks[0], outcome.ranks[1]);
}

void Routes::fail(const Outcome& outcome) {
  for (const auto& [ticket, peer] : std::exchange(sends_, {})) {
    outcomes_.emplace_back(ticket, outcome);
  }
  for (const uint64_t ticket : std::exchange(receives_, {})) {
    outcomes_.emplace_back(ticket, outcome);
  }
  outlets_.clear();
  inlets_.clear();
}

void Routes::vouch() {
  for (const auto& name : std::exchange(unvouched_, {})) {
    const auto found = inlets_.find(name);
    if (found == inlets_.end()) continue;
    vouch_for(found->second);
    if (found->second.ticket) unvouched_.insert(name);
  }
}

void Routes::vouch_for(const Inlet& inlet) {
  if (!inlet.route || !inlet.route->ready) return;
  const uint64_t ended = inlet.trips - (inlet.ticket ? 1 : 0);
  mail_.send(inlet.route->peer, FrameKind::kReceipt, inlet.route->number, ended);
}

std::optional<Party> Routes::any_send() const {
  if (sends_.empty()) return {};
  return Party{false, 0, sends_.begin()->second, true};
}

// Those whose requests no longer exist.
void Routes::forget_dropped() {
  const auto dropped = [](const End& end) { return end.route.use_count() == 1 && !end.ticket; };
  for (auto each = outlets_.begin(); each != outlets_.end();) {
    each = dropped(each->second) ? outlets_.erase(each) : std::next(each);
  }
  for (auto each = inlets_.begin(); each != inlets_.end();) {
    const bool goes = dropped(each->second);
    if (goes) vouch_for(each->second);
    each = goes ? inlets_.erase(each) : std::next(each);
  }
  forget_at_ = 2 * (outlets_.size() + inlets_.size());
}

}  // namespace wiresum
