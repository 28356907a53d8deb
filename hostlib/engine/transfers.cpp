#include "transfers.hpp"

#include <algorithm>
#include <utility>

namespace wiresum {
namespace {

// All in bytes.
constexpr size_t kHead = 64 << 10;
constexpr size_t kPiece = 256 << 10;
constexpr size_t kGrant = 2 << 20;
constexpr size_t kMostLent = 1 << 20;
constexpr size_t kOfferCharge = 256;  // so that empty heads are bounded too

size_t elements_in(size_t bytes, const Transfer& call) {
  return bytes / size_of(call.tensor.dtype());
}

bool accepts(const Transfer& receive, int sender, uint64_t tag) {
  return receive.tag == tag && (receive.peer == sender || receive.peer == kAnyRank);
}

// Whether the sender went on without an answer. Both ends can tell.
bool is_all_head(const Transfer& call, size_t charge) {
  return charge > 0 && call.tensor.count() <= elements_in(kHead, call);
}

}  // namespace

void Transfers::submit(uint64_t ticket, Transfer call) {
  if (call.sending) return offer(ticket, std::move(call));
  const auto found = std::find_if(offers_.begin(), offers_.end(), [&](const Offer& offer) {
    return accepts(call, offer.id.first, offer.tag);
  });
  Receive receive{ticket, std::move(call)};
  if (found == offers_.end()) return posted_.push_back(std::move(receive));
  pair_up(std::move(receive), *found);
  offers_.erase(found);
}

void Transfers::receive(Frame frame) {
  const auto [size, kind, call, index, check] = frame.header;
  if (kind == FrameKind::kOffer) {
    take_offer(frame);
  } else if (kind == FrameKind::kPiece) {
    take_piece({frame.peer, call}, std::move(frame.body));
  } else if (kind == FrameKind::kGrant) {
    take_grant(call, index);
  } else if (kind == FrameKind::kSettled) {
    accounts_.at(frame.peer).lent -= index;
  } else if (Outcome refusal = BodyReader(frame.body).failure(); sends_.erase(call) > 0) {
    outcomes_.emplace_back(call, std::move(refusal));
  }
}

void Transfers::fail(const Outcome& outcome) {
  each([&](uint64_t ticket, int, bool) { outcomes_.emplace_back(ticket, outcome); });
  sends_.clear();
  posted_.clear();
  receives_.clear();
}

void Transfers::offer(uint64_t ticket, Transfer call) {
  const size_t head = std::min(call.tensor.count(), elements_in(kHead, call));
  size_t charge = kOfferCharge + head * size_of(call.tensor.dtype());
  size_t& lent = accounts_.at(call.peer).lent;
  if (lent + charge > kMostLent) charge = 0;
  lent += charge;

  Bytes body;
  append_text(body, call.digest);
  append_number(body, charge);
  mail_.send(call.peer, FrameKind::kOffer, ticket, call.tag, std::move(body));
  Send send{std::move(call)};
  if (charge > 0) send_until(ticket, send, head);
  if (is_all_head(send.call, charge)) {
    outcomes_.emplace_back(ticket, Outcome{});
  } else {
    sends_.emplace(ticket, std::move(send));
  }
}

void Transfers::send_until(uint64_t ticket, Send& send, size_t end) {
  while (send.sent < end) {
    const Slice piece{&send.call.tensor, send.sent,
                      std::min(end - send.sent, elements_in(kPiece, send.call))};
    const uint8_t* values = piece.read(spare_);
    mail_.send(send.call.peer, FrameKind::kPiece, ticket, 0, {values, values + piece.bytes()});
    send.sent += piece.count;
  }
}

void Transfers::take_grant(uint64_t ticket, size_t end) {
  const auto found = sends_.find(ticket);
  if (found == sends_.end()) return;
  Send& send = found->second;
  send_until(ticket, send, std::min(end, send.call.tensor.count()));
  if (send.sent < send.call.tensor.count()) return;
  outcomes_.emplace_back(ticket, Outcome{});
  sends_.erase(found);
}

void Transfers::take_offer(const Frame& frame) {
  BodyReader reader(frame.body);
  Offer offer{
      {frame.peer, frame.header.call}, frame.header.index, reader.text(), reader.number(), {}};
  const auto found = std::find_if(posted_.begin(), posted_.end(), [&](const Receive& posted) {
    return accepts(posted.call, frame.peer, offer.tag);
  });
  if (found == posted_.end()) return offers_.push_back(std::move(offer));
  pair_up(std::move(*found), offer);
  posted_.erase(found);
}

void Transfers::pair_up(Receive receive, const Offer& offer) {
  const auto [sender, ticket] = offer.id;
  settle(sender, offer.charge);
  if (offer.digest != receive.call.digest) {
    const Outcome outcome{Status::kUnpaired, {sender, rank_}, {offer.digest, receive.call.digest}};
    Bytes body;
    append_outcome(body, outcome);
    mail_.send(sender, FrameKind::kRefusal, ticket, 0, std::move(body));
    outcomes_.emplace_back(receive.ticket, outcome);
    return;
  }
  if (is_all_head(receive.call, offer.charge)) {
    receive.granted = receive.call.tensor.count();
  } else {
    grant(offer.id, receive);
  }
  receives_.emplace(offer.id, std::move(receive));
  take_piece(offer.id, offer.head);
}

void Transfers::settle(int peer, size_t charge) {
  size_t& cleared = accounts_.at(peer).cleared;
  cleared += charge;
  if (cleared >= kMostLent / 4) mail_.send(peer, FrameKind::kSettled, 0, std::exchange(cleared, 0));
}

void Transfers::grant(Id id, Receive& receive) {
  receive.granted = receive.received + elements_in(kGrant, receive.call);
  mail_.send(id.first, FrameKind::kGrant, id.second, receive.granted);
}

void Transfers::take_piece(Id id, Bytes piece) {
  const auto found = receives_.find(id);
  if (found == receives_.end()) {
    // It is the head of an offer that waits, or of one that was refused.
    const auto offer = std::find_if(offers_.rbegin(), offers_.rend(),
                                    [&](const Offer& waiting) { return waiting.id == id; });
    if (offer != offers_.rend()) offer->head = std::move(piece);
    return;
  }

  Receive& receive = found->second;
  const size_t count = receive.call.tensor.count();
  const Slice target{&receive.call.tensor, receive.received,
                     elements_in(piece.size(), receive.call)};
  if (target.count > count - receive.received) throw std::runtime_error("a peer sent too much");
  target.write(spare_, [&](uint8_t* to) { std::copy_n(piece.data(), target.bytes(), to); });
  receive.received += target.count;
  if (receive.received == count) {
    outcomes_.emplace_back(receive.ticket, Outcome{Status::kDone, {id.first}, {}});
    receives_.erase(found);
  } else if (receive.granted <
             std::min(count, receive.received + elements_in(kGrant / 2, receive.call))) {
    grant(id, receive);
  }
}

}  // namespace wiresum
