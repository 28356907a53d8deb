#include "transfers.hpp"

#include <algorithm>
#include <utility>

namespace wiresum {
namespace {

// All in bytes.
constexpr size_t kEager = 64 << 10;
constexpr size_t kPiece = 256 << 10;
constexpr size_t kGrant = 2 << 20;
constexpr size_t kMostEager = 1 << 20;
constexpr size_t kOfferCharge = 256;  // so that empty heads are bounded too

size_t elements_in(size_t bytes, const Transfer& call) {
  return bytes / size_of(call.tensor.dtype());
}

// The oldest entry with exactly this tag and sender, or the end.
template <typename Waiting>
auto oldest(Waiting& waiting, uint64_t tag, int sender) {
  const auto found = waiting.lower_bound({tag, sender, 0});
  return found == waiting.lower_bound({tag, sender + 1, 0}) ? waiting.end() : found;
}

template <typename Waiting, typename Entry>
Entry older(const Waiting& waiting, Entry one, Entry other) {
  if (one == waiting.end()) return other;
  return other != waiting.end() && std::get<2>(other->first) < std::get<2>(one->first) ? other
                                                                                       : one;
}

// Whether the sender went on without an answer. Both ends can tell.
bool is_all_eager(const Transfer& call, size_t charge) {
  return charge > 0 && call.tensor.count() <= elements_in(kEager, call);
}

}  // namespace

void Transfers::submit(uint64_t ticket, Transfer call) {
  if (call.sending) return offer(ticket, std::move(call));
  if (const auto found = oldest_offer(call.tag, call.peer); found != offers_.end()) {
    pair_up({ticket, std::move(call)}, found->second);
    offers_.erase(found);
  } else if (auto loss = detector_.obstacle(call.peer, false)) {
    outcomes_.emplace_back(ticket, std::move(*loss));
  } else {
    const Place place{call.tag, call.peer, arrivals_++};
    posted_.emplace(place, Receive{ticket, std::move(call)});
  }
}

std::map<Transfers::Place, Transfers::Offer>::iterator Transfers::oldest_offer(uint64_t tag,
                                                                               int sender) {
  if (sender != kAnyRank) return oldest(offers_, tag, sender);
  auto found = offers_.end();
  auto each = offers_.lower_bound({tag, 0, 0});
  while (each != offers_.end() && std::get<0>(each->first) == tag) {
    found = older(offers_, found, each);
    each = offers_.lower_bound({tag, std::get<1>(each->first) + 1, 0});
  }
  return found;
}

void Transfers::receive(Frame frame) {
  const auto [size, kind, call, index, check] = frame.header;
  if (kind == FrameKind::kOffer) {
    take_offer(frame);
  } else if (kind == FrameKind::kPiece) {
    take_piece({frame.peer, call}, std::move(frame.body));
  } else if (kind == FrameKind::kGrant) {
    take_grant(call, index);
  } else if (kind == FrameKind::kEagerFreed) {
    accounts_.at(frame.peer).lent -= index;
  } else if (Outcome refusal = BodyReader(frame.body).failure(); sends_.erase(call) > 0) {
    outcomes_.emplace_back(call, std::move(refusal));
  }
}

// Ends each transfer for which cause(peer, sending) gives an outcome.
template <typename Cause>
void Transfers::end_where(Cause cause) {
  const auto sweep = [&](auto& transfers) {
    for (auto each = transfers.begin(); each != transfers.end();) {
      const Transfer& call = each->second.call;
      const std::optional<Outcome> outcome = cause(call.peer, call.sending);
      if (outcome) outcomes_.emplace_back(each->second.ticket, *outcome);
      each = outcome ? transfers.erase(each) : std::next(each);
    }
  };
  sweep(sends_);
  sweep(posted_);
  sweep(receives_);
}

void Transfers::fail(const Outcome& outcome) {
  end_where([&](int, bool) { return outcome; });
}

void Transfers::end_lost() {
  end_where([this](int peer, bool sending) { return detector_.obstacle(peer, sending); });
}

std::optional<Peers> Transfers::any_send() const {
  if (sends_.empty()) return {};
  return Peers{false, 0, sends_.begin()->second.call.peer, true};
}

std::optional<Peers> Transfers::any_receive() const {
  if (posted_.empty() && receives_.empty()) return {};
  const Receive& receive = posted_.empty() ? receives_.begin()->second : posted_.begin()->second;
  return Peers{false, 0, receive.call.peer, false};
}

void Transfers::offer(uint64_t ticket, Transfer call) {
  const size_t eager = std::min(call.tensor.count(), elements_in(kEager, call));
  size_t charge = kOfferCharge + eager * size_of(call.tensor.dtype());
  size_t& lent = accounts_.at(call.peer).lent;
  if (lent + charge > kMostEager) charge = 0;
  lent += charge;

  Bytes body;
  append_text(body, call.digest);
  append_number(body, charge);
  mailbox_.send(call.peer, FrameKind::kOffer, ticket, call.tag, std::move(body));
  Send send{ticket, std::move(call)};
  if (charge > 0) send_until(send, eager);
  if (is_all_eager(send.call, charge)) {
    outcomes_.emplace_back(ticket, Outcome{});
  } else if (auto loss = detector_.obstacle(send.call.peer, true)) {
    outcomes_.emplace_back(ticket, std::move(*loss));
  } else {
    sends_.emplace(ticket, std::move(send));
  }
}

void Transfers::send_until(Send& send, size_t end) {
  while (send.sent < end) {
    const Slice piece{&send.call.tensor, send.sent,
                      std::min(end - send.sent, elements_in(kPiece, send.call))};
    const uint8_t* values = piece.read(spare_);
    mailbox_.send(send.call.peer, FrameKind::kPiece, send.ticket, 0,
                  {values, values + piece.bytes()});
    send.sent += piece.count;
  }
}

void Transfers::take_grant(uint64_t ticket, size_t end) {
  const auto found = sends_.find(ticket);
  if (found == sends_.end()) return;
  Send& send = found->second;
  send_until(send, std::min(end, send.call.tensor.count()));
  if (send.sent < send.call.tensor.count()) return;
  outcomes_.emplace_back(ticket, Outcome{});
  sends_.erase(found);
}

void Transfers::take_offer(const Frame& frame) {
  BodyReader reader(frame.body);
  Offer offer{{frame.peer, frame.header.call}, reader.text(), reader.number(), {}};
  const uint64_t tag = frame.header.index;
  const auto found =
      older(posted_, oldest(posted_, tag, frame.peer), oldest(posted_, tag, kAnyRank));
  if (found == posted_.end()) {
    const Place place{tag, frame.peer, arrivals_++};
    accounts_.at(frame.peer).latest_offer = place;
    offers_.emplace(place, std::move(offer));
    return;
  }
  pair_up(std::move(found->second), offer);
  posted_.erase(found);
}

void Transfers::pair_up(Receive receive, const Offer& offer) {
  const auto [sender, ticket] = offer.id;
  settle(sender, offer.charge);
  if (offer.digest != receive.call.digest) {
    const Outcome outcome{
        Status::kUnpaired, {sender, detector_.rank()}, {offer.digest, receive.call.digest}};
    Bytes body;
    append_outcome(body, outcome);
    mailbox_.send(sender, FrameKind::kRefusal, ticket, 0, std::move(body));
    outcomes_.emplace_back(receive.ticket, outcome);
    return;
  }
  receive.call.peer = sender;
  if (is_all_eager(receive.call, offer.charge)) {
    receive.granted = receive.call.tensor.count();
  } else {
    grant(offer.id, receive);
  }
  receives_.emplace(offer.id, std::move(receive));
  take_piece(offer.id, offer.eager);
  // The sender may have departed since it made the offer, and then the rest never comes.
  const auto loss = detector_.obstacle(sender, false);
  if (const auto found = receives_.find(offer.id); loss && found != receives_.end()) {
    outcomes_.emplace_back(found->second.ticket, *loss);
    receives_.erase(found);
  }
}

void Transfers::settle(int peer, size_t charge) {
  size_t& cleared = accounts_.at(peer).cleared;
  cleared += charge;
  if (cleared >= kMostEager / 4)
    mailbox_.send(peer, FrameKind::kEagerFreed, 0, std::exchange(cleared, 0));
}

void Transfers::grant(Id id, Receive& receive) {
  receive.granted = receive.received + elements_in(kGrant, receive.call);
  mailbox_.send(id.first, FrameKind::kGrant, id.second, receive.granted);
}

void Transfers::take_piece(Id id, Bytes piece) {
  const auto found = receives_.find(id);
  if (found == receives_.end()) {
    // It is the eager of an offer that waits, or of one that was refused.
    const auto offer = offers_.find(accounts_.at(id.first).latest_offer);
    if (offer != offers_.end() && offer->second.id == id) offer->second.eager = std::move(piece);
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
