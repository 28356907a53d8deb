#include "persistent_transfers.hpp"

#include <algorithm>
#include <utility>

namespace wiresum {
namespace {

constexpr size_t kLongestPiece = 128 << 10;  // bytes
constexpr uint64_t kPiecesAhead = 16;        // that a long request is cleared by

// Bounce buffers cost a copy, so only short requests get them.
constexpr size_t kLongestBounced = 64 << 10;  // bytes
constexpr size_t kBounceRoom = 256 << 10;     // bytes for one request
constexpr uint64_t kMostBounced = 64;         // starts

uint64_t pieces_of(const PersistentTransfer& request) {
  return std::max<size_t>(1, ceil_div(request.tensor.bytes(), kLongestPiece));
}

// How many starts the receiver keeps for a receive that has not started.
uint64_t bounces_of(const PersistentTransfer& request) {
  if (request.ready || request.tensor.bytes() > kLongestBounced) return 0;
  return std::min(kMostBounced, kBounceRoom / std::max<size_t>(1, request.tensor.bytes()));
}

Slice piece_of(const PersistentTransfer& request, uint64_t number) {
  const size_t most = kLongestPiece / size_of(request.tensor.dtype());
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

// Both ends work out the first clearance themselves, so it takes no frame.
void PersistentTransfers::activate(uint64_t ticket, End& end, const TransferStart& start) {
  const PersistentTransfer& request = *start.request;
  end.request = start.request;
  end.state.move_to(kActive);
  end.ticket = ticket;
  end.moved = end.starts++ * pieces_of(request);
  end.cleared =
      std::max(end.cleared, request.ready ? end.moved + kPiecesAhead : bounces_of(request));
}

void PersistentTransfers::start_receiving(Receiver& receiver) {
  if (receiver.starts <= receiver.refused) return deactivate(receiver, true);
  clear_ahead(receiver);
  if (receiver.bounced.empty()) return;
  take_piece(receiver, receiver.bounced.front());
  receiver.bounced.pop_front();
}

void PersistentTransfers::submit(uint64_t ticket, const Confirmation& confirmation) {
  const PersistentTransfer& request = *confirmation.request;
  Sender& sender = senders_.at(request.number);
  sender.confirmation = ticket;
  settle_confirmation(sender);
  if (sender.confirmation)
    context_.mailbox.send(request.peer, FrameKind::kConfirm, request.number, sender.starts);
}

void PersistentTransfers::receive(Frame frame) {
  const auto [size, kind, number, index, check] = frame.header;
  if (kind == FrameKind::kPersistentPiece || kind == FrameKind::kReadyPiece)
    return sort_piece(frame);
  if (kind == FrameKind::kConfirm)
    return context_.mailbox.send(frame.peer, FrameKind::kConfirmed, number, index);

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
  if (sender.state != kActive || sender.moved >= sender.cleared) return;
  const PersistentTransfer& request = *sender.request;
  const FrameKind kind = request.ready ? FrameKind::kReadyPiece : FrameKind::kPersistentPiece;
  const Slice piece = piece_of(request, sender.moved++);
  context_.mailbox.send_elements(request.peer, kind, request.number, sender.starts - 1, piece);
  if (sender.moved == sender.starts * pieces_of(request)) {
    deactivate(sender, std::exchange(sender.refused, false));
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

void PersistentTransfers::sort_piece(Frame& frame) {
  const auto [size, kind, number, start, check] = frame.header;
  Receiver& receiver = receivers_[{frame.peer, number}];
  if (start < receiver.refused) return;
  if (receiver.state == kActive) {
    take_piece(receiver, frame.body);
  } else if (kind == FrameKind::kPersistentPiece) {
    receiver.bounced.push_back(std::move(frame.body));
  } else {
    receiver.refused = start + 1;
    context_.mailbox.send(frame.peer, FrameKind::kUnready, number, start);
  }
}

void PersistentTransfers::take_piece(Receiver& receiver, const Bytes& piece) {
  const PersistentTransfer& request = *receiver.request;
  const Slice target = piece_of(request, receiver.moved++);
  if (piece.size() != target.bytes())
    throw std::runtime_error("a peer sent a piece of the wrong length");
  context_.mailbox.overwrite(target,
                             [&](uint8_t* to) { std::copy(piece.begin(), piece.end(), to); });

  if (receiver.moved == receiver.starts * pieces_of(request)) return deactivate(receiver, false);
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
  context_.mailbox.send(request.peer, FrameKind::kClearToSend, request.number, until);
}

// If the refused start has ended here already, the request's next outcome must tell.
void PersistentTransfers::take_refusal(Sender& sender, uint64_t start) {
  if (sender.state == kActive && start + 1 == sender.starts) {
    sender.refused = false;
    deactivate(sender, true);
  } else {
    sender.refused = true;
  }
}

void PersistentTransfers::settle_confirmation(Sender& sender) {
  if (!sender.confirmation || sender.confirmed < sender.starts) return;
  finish(*sender.confirmation, *sender.request, std::exchange(sender.refused, false));
  sender.confirmation.reset();
}

void PersistentTransfers::deactivate(End& end, bool refused) {
  end.state.move_to(kInactive);
  finish(end.ticket, *end.request, refused);
}

void PersistentTransfers::finish(uint64_t ticket, const PersistentTransfer& request, bool refused) {
  if (!refused) return context_.finish(ticket);
  std::vector<int> ranks{context_.rank, request.peer};
  if (!request.sending) std::swap(ranks[0], ranks[1]);
  context_.finish(ticket, {Status::kUnready, ranks, {std::to_string(request.tag)}});
}

void PersistentTransfers::abandon() {
  senders_.clear();
  receivers_.clear();
}

void PersistentTransfers::confirm_ahead() {
  for (const auto& name : std::exchange(unconfirmed_, {})) {
    const auto found = receivers_.find(name);
    if (found == receivers_.end()) continue;
    confirm(found->second);
    if (found->second.state == kActive) unconfirmed_.insert(name);
  }
}

void PersistentTransfers::confirm(const Receiver& receiver) {
  if (!receiver.request || !receiver.request->ready) return;
  const uint64_t ended = receiver.starts - (receiver.state == kActive ? 1 : 0);
  context_.mailbox.send(receiver.request->peer, FrameKind::kConfirmed, receiver.request->number,
                        ended);
}

// Forgets those that Python has dropped. Looking only when their number has doubled keeps it cheap.
void PersistentTransfers::forget_dropped() {
  const auto dropped = [](const auto& /*name*/, const End& end) {
    return end.request.use_count() == 1 && end.state == kInactive;
  };
  erase_where(senders_, dropped);
  erase_where(receivers_, [&](const auto& name, const Receiver& receiver) {
    if (dropped(name, receiver)) confirm(receiver);
    return dropped(name, receiver);
  });
  forget_at_ = 2 * (senders_.size() + receivers_.size());
}

}  // namespace wiresum
