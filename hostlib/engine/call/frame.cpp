#include "frame.hpp"

namespace wiresum {
namespace {

// Whether it has the ranks and notes that call.hpp gives its status.
bool is_whole(const Outcome& outcome) {
  const size_t ranks = outcome.ranks.size();
  const size_t notes = outcome.notes.size();
  switch (outcome.status) {
    case Status::kDone: return ranks == 0;
    case Status::kTimeout: return notes == 1 || notes == 1 + ranks;
    case Status::kUnpaired: return ranks == 2 && notes == 2;
    case Status::kPeerLost: return ranks == 1 && notes == 1;
    case Status::kUnready: return ranks == 2 && notes == 1;
    case Status::kStalled: return notes == 3;
    default: return notes > 0;
  }
}

}  // namespace

void append_number(Bytes& body, uint64_t number) {
  body.resize(body.size() + sizeof(number));
  store(&body[body.size() - sizeof(number)], 0, number);
}

void append_text(Bytes& body, const std::string& text) {
  append_number(body, text.size());
  body.insert(body.end(), text.begin(), text.end());
}

Bytes body_of(const Outcome& outcome) {
  Bytes body;
  append_number(body, static_cast<uint64_t>(outcome.status));
  append_number(body, outcome.ranks.size());
  for (const int rank : outcome.ranks) append_number(body, rank);
  append_number(body, outcome.notes.size());
  for (const std::string& note : outcome.notes) append_text(body, note);
  return body;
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
  const uint64_t status = number();
  if (status > uint64_t(Status::kBroken)) throw std::runtime_error("a peer sent an unknown status");
  Outcome outcome{static_cast<Status>(status), {}, {}};
  for (uint64_t left = number(); left > 0; --left) outcome.ranks.push_back(int(number()));
  for (uint64_t left = number(); left > 0; --left) outcome.notes.push_back(text());
  if (!is_whole(outcome)) throw std::runtime_error("a peer sent an incomplete outcome");
  return outcome;
}

Outcome BodyReader::failure() {
  Outcome failure = outcome();
  if (failure.status == Status::kDone) throw std::runtime_error("a peer failed without a cause");
  return failure;
}

}  // namespace wiresum
