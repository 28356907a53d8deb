#include "persistent_transfers.hpp"

#include <algorithm>
#include <utility>

namespace wiresum {
namespace {

// In bytes.
constexpr size_t kLongestBounced = 64 << 10;
constexpr size_t kBounceRoom = 256 << 10;
constexpr size_t kPiece = 128 << 10;

constexpr uint64_t kMostBounced = 64;  // starts
constexpr uint64_t kPiecesAhead = 16;

size_t bytes_of(const PersistentTransfer& request) {
  return request.tensor.count() * size_of(request.tensor.dtype());
}

uint64_t pieces_of(const PersistentTransfer& request) {
  return std::max<size_t>(1, ceil_div(bytes_of(request), kPiece));
}

// How many starts the receiver keeps for a receive that has not started.
uint64_t bounces_of(const PersistentTransfer& request) {
  if (request.ready || bytes_of(request) > kLongestBounced) return 0;
  return std::min(kMostBounced, kBounceRoom / std::max<size_t>(1, bytes_of(request)));
}

Slice piece_of(const PersistentTransfer& request, uint64_t number) {
  const size_t most = kPiece / size_of(request.tensor.dtype());
  const size_t first = number % pieces_of(request) * most;
  return {&request.tensor, first, std::min(most, request.tensor.count() - first)};
}

}  // namespace

void PersistentTransfers::submit(uint64_t ticket, const TransferStart& start) {
  const PersistentTransfer& request = *start.request;
  if (senders_.size() + receivers_.size() > forget_at_) forget_dropped();
  if (request.sending) {
    Sender& sender = senders_[request.number];
    activate(ticket, sender, start);
    send_cleared(sender);
  } else {
    Receiver& receiver = receivers_[{request.peer, request.number}];
    activate(ticket, receiver, start);
    start_receiving(receiver);
    if (request.ready) unconfirmed_.emplace(request.peer, request.number);
  }
}

// Both ends know what is cleared without a word.
void PersistentTransfers::activate(uint64_t ticket, End& end, const TransferStart& start) {
  const PersistentTransfer& request = *start.request;
  end.request = start.request;
  end.ticket = ticket;
  end.moved = end.starts++ * pieces_of(request);
  end.cleared =
      std::max(end.cleared, request.ready ? end.moved + kPiecesAhead : bounces_of(request));
  if (request.sending) {
    sends_.emplace(ticket, request.peer);
  } else {
    receives_.insert(ticket);
  }
}

void PersistentTransfers::start_receiving(Receiver& receiver) {
  const PersistentTransfer& request = *receiver.request;
  if (receiver.starts <= receiver.refused) return finish(receiver.ticket, request, true);
  clear_ahead(receiver);
  if (receiver.bounced.empty()) return;
  take_piece(receiver, receiver.bounced.front());
  receiver.bounced.pop_front();
}

void PersistentTransfers::submit(uint64_t ticket, const Confirmation& confirmation) {
  const PersistentTransfer& request = *confirmation.request;
  Sender& sender = senders_.at(request.number);
  sender.confirmation = ticket;
  sends_.emplace(ticket, request.peer);
  settle_confirmation(sender);
  if (sender.confirmation)
    mailbox_.send(request.peer, FrameKind::kConfirm, request.number, sender.starts);
}

void PersistentTransfers::receive(Frame frame) {
  const auto [size, kind, number, index, check] = frame.header;
  if (kind == FrameKind::kPersistentPiece || kind == FrameKind::kReadyPiece)
    return route_piece(frame);
  if (kind == FrameKind::kConfirm)
    return mailbox_.send(frame.peer, FrameKind::kConfirmed, number, index);

  Sender& sender = senders_[number];
  if (kind == FrameKind::kClearToSend) {
    sender.cleared = std::max(sender.cleared, index);
    send_cleared(sender);
  } else if (kind == FrameKind::kUnready) {
    take_refusal(sender, index);
  } else {
    sender.confirmed = std::max(sender.confirmed, index);
    settle_confirmation(sender);
  }
}

void PersistentTransfers::send_cleared(Sender& sender) {
  if (!sender.ticket || sender.moved >= sender.cleared) return;
  const PersistentTransfer& request = *sender.request;
  const FrameKind kind = request.ready ? FrameKind::kReadyPiece : FrameKind::kPersistentPiece;
  const Slice piece = piece_of(request, sender.moved++);
  const uint8_t* values = piece.read(spare_);
  mailbox_.send(request.peer, kind, request.number, sender.starts - 1,
                {values, values + piece.bytes()});
  if (sender.moved == sender.starts * pieces_of(request)) {
    finish(sender.ticket, request, std::exchange(sender.refused, false));
  } else {
    flowing_.insert(request.number);
  }
}

bool PersistentTransfers::send_more() {
  if (flowing_.empty()) return false;
  for (const uint64_t number : std::exchange(flowing_, {})) {
    if (const auto found = senders_.find(number); found != senders_.end())
      send_cleared(found->second);
  }
  return true;
}

void PersistentTransfers::route_piece(Frame& frame) {
  const auto [size, kind, number, start, check] = frame.header;
  Receiver& receiver = receivers_[{frame.peer, number}];
  if (start < receiver.refused) return;
  if (receiver.ticket) {
    take_piece(receiver, frame.body);
  } else if (kind == FrameKind::kPersistentPiece) {
    receiver.bounced.push_back(std::move(frame.body));
  } else {
    receiver.refused = start + 1;
    mailbox_.send(frame.peer, FrameKind::kUnready, number, start);
  }
}

void PersistentTransfers::take_piece(Receiver& receiver, const Bytes& piece) {
  const PersistentTransfer& request = *receiver.request;
  const Slice target = piece_of(request, receiver.moved++);
  if (piece.size() != target.bytes())
    throw std::runtime_error("a peer sent a piece of the wrong length");
  target.write(spare_, [&](uint8_t* to) { std::copy(piece.begin(), piece.end(), to); });

  if (receiver.moved == receiver.starts * pieces_of(request))
    return finish(receiver.ticket, request, false);
  clear_ahead(receiver);
}

// For a short request this happens at a start, where the frame can share a packet with a send.
void PersistentTransfers::clear_ahead(Receiver& receiver) {
  const PersistentTransfer& request = *receiver.request;
  const uint64_t bounces = bounces_of(request);
  const uint64_t ahead = bounces > 0 ? bounces : kPiecesAhead;
  uint64_t until = receiver.moved + ahead;
  if (bounces == 0) until = std::min(until, receiver.starts * pieces_of(request));
  if (receiver.cleared >= until || receiver.cleared > receiver.moved + ahead / 2) return;
  receiver.cleared = until;
  mailbox_.send(request.peer, FrameKind::kClearToSend, request.number, until);
}

// A short start has ended here by now, so the next outcome on its request must tell.
void PersistentTransfers::take_refusal(Sender& sender, uint64_t start) {
  if (sender.ticket && start + 1 == sender.starts) {
    sender.refused = false;
    finish(sender.ticket, *sender.request, true);
  } else {
    sender.refused = true;
  }
}

void PersistentTransfers::settle_confirmation(Sender& sender) {
  if (!sender.confirmation || sender.confirmed < sender.starts) return;
  finish(sender.confirmation, *sender.request, std::exchange(sender.refused, false));
}

void PersistentTransfers::finish(std::optional<uint64_t>& ticket, const PersistentTransfer& request,
                                 bool refused) {
  if (!ticket) return;
  Outcome& outcome = outcomes_.emplace_back(*ticket, Outcome{}).second;
  sends_.erase(*ticket);
  receives_.erase(*ticket);
  ticket.reset();
  if (!refused) return;
  outcome = {Status::kUnready, {rank_, request.peer}, {std::to_string(request.tag)}};
  if (!request.sending) std::swap(outcome.ranks[0], outcome.ranks[1]);
}

void PersistentTransfers::fail(const Outcome& outcome) {
  for (const auto& [ticket, peer] : std::exchange(sends_, {})) {
    outcomes_.emplace_back(ticket, outcome);
  }
  for (const uint64_t ticket : std::exchange(receives_, {})) {
    outcomes_.emplace_back(ticket, outcome);
  }
  senders_.clear();
  receivers_.clear();
}

void PersistentTransfers::confirm_ahead() {
  for (const auto& name : std::exchange(unconfirmed_, {})) {
    const auto found = receivers_.find(name);
    if (found == receivers_.end()) continue;
    confirm(found->second);
    if (found->second.ticket) unconfirmed_.insert(name);
  }
}

void PersistentTransfers::confirm(const Receiver& receiver) {
  if (!receiver.request || !receiver.request->ready) return;
  const uint64_t ended = receiver.starts - (receiver.ticket ? 1 : 0);
  mailbox_.send(receiver.request->peer, FrameKind::kConfirmed, receiver.request->number, ended);
}

std::optional<Peers> PersistentTransfers::any_send() const {
  if (sends_.empty()) return {};
  return Peers{false, 0, sends_.begin()->second, true};
}

// Those whose requests no longer exist.
void PersistentTransfers::forget_dropped() {
  const auto dropped = [](const End& end) { return end.request.use_count() == 1 && !end.ticket; };
  for (auto each = senders_.begin(); each != senders_.end();) {
    each = dropped(each->second) ? senders_.erase(each) : std::next(each);
  }
  for (auto each = receivers_.begin(); each != receivers_.end();) {
    const bool goes = dropped(each->second);
    if (goes) confirm(each->second);
    each = goes ? receivers_.erase(each) : std::next(each);
  }
  forget_at_ = 2 * (senders_.size() + receivers_.size());
}

}  // namespace wiresum
