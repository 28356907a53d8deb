#include "frame.hpp"

namespace wiresum {
namespace {

void append_number(Bytes& body, size_t number) {
  body.resize(body.size() + sizeof(uint32_t));
  store(&body[body.size() - sizeof(uint32_t)], 0, static_cast<uint32_t>(number));
}

}  // namespace

void Mail::send(int peer, FrameKind kind, uint64_t call, uint64_t chunk, Bytes body) {
  const FrameHeader header{static_cast<uint32_t>(body.size()), kind, call, chunk};
  outgoing_.push_back({peer, header, std::move(body)});
}

void Mail::deliver(Frame frame) {
  arrived_.emplace(std::tuple(frame.peer, frame.header.call, frame.header.chunk),
                   std::move(frame.body));
}

std::optional<Bytes> Mail::take(int peer, uint64_t call, uint64_t chunk) {
  const std::tuple key(peer, call, chunk);
  const auto oldest = arrived_.lower_bound(key);
  if (oldest == arrived_.end() || oldest->first != key) return {};
  return std::move(arrived_.extract(oldest).mapped());
}

void append_text(Bytes& body, const std::string& text) {
  append_number(body, text.size());
  body.insert(body.end(), text.begin(), text.end());
}

void append_outcome(Bytes& body, const Outcome& outcome) {
  append_number(body, static_cast<size_t>(outcome.status));
  append_number(body, outcome.ranks.size());
  for (const int rank : outcome.ranks) append_number(body, rank);
  append_number(body, outcome.notes.size());
  for (const std::string& note : outcome.notes) append_text(body, note);
}

const uint8_t* BodyReader::bytes(size_t size) {
  if (size > body_.size() - position_) throw std::runtime_error("a peer sent a message too short");
  position_ += size;
  return body_.data() + position_ - size;
}

std::string BodyReader::text() {
  const size_t size = number();
  return {reinterpret_cast<const char*>(bytes(size)), size};
}

Outcome BodyReader::outcome() {
  const uint32_t status = number();
  if (status > uint32_t(Status::kBroken)) throw std::runtime_error("a peer sent an unknown status");
  Outcome outcome{static_cast<Status>(status), {}, {}};
  for (uint32_t left = number(); left > 0; --left) outcome.ranks.push_back(int(number()));
  for (uint32_t left = number(); left > 0; --left) outcome.notes.push_back(text());
  return outcome;
}

}  // namespace wiresum
