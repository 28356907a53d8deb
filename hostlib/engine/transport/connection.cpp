#include "connection.hpp"

#include <algorithm>
#include <utility>

#include "checksum.hpp"

namespace wiresum {
namespace {

constexpr size_t kFramesAtOnce = 32;
constexpr size_t kLongBody = 8 << 10;

// Of frames that are checked and then written, or read and then used. They stay in the cache.
constexpr size_t kBytesAtOnce = 64 << 10;

size_t length_of(const Frame& frame) { return sizeof(FrameHeader) + frame.header.size; }

uint32_t check_of(const FrameHeader& header) {
  return checksum(&header, offsetof(FrameHeader, check));
}

uint32_t check_of_body(const Frame& frame) {
  if (!frame.loan) return checksum(frame.data(), frame.header.size);
  std::optional<uint32_t>& check = frame.loan->check;
  if (!check) check = checksum(frame.data(), frame.header.size);
  return *check;
}

// What is left of a frame's header and body after `done` bytes.
std::array<iovec, 2> remainder(FrameHeader& header, const uint8_t* body, size_t done) {
  const size_t of_header = std::min(done, sizeof(FrameHeader));
  const size_t of_body = done - of_header;
  return {{{reinterpret_cast<uint8_t*>(&header) + of_header, sizeof(FrameHeader) - of_header},
           {const_cast<uint8_t*>(body) + of_body, header.size - of_body}}};
}

}  // namespace

void Connection::enqueue(Frame frame) {
  if (!open_) return;
  enqueued_ += length_of(frame);
  unsent_.push_back(std::move(frame));
}

// Two flipped bits can cancel in TCP's checksum.
void Connection::seal(Frame& frame) const {
  if (!is_remote()) return;
  frame.header.check = uint64_t{check_of(frame.header)} << 32 | check_of_body(frame);
}

void Connection::flush() {
  while (sending()) {
    std::array<iovec, 2 * kFramesAtOnce> parts{};
    const size_t most = std::min(kFramesAtOnce, unsent_.size());
    size_t frames = 0;
    for (size_t bytes = 0; frames < most && bytes < kBytesAtOnce; ++frames) {
      Frame& frame = unsent_[frames];
      if (frames == sealed_) seal(unsent_[sealed_++]);
      const auto rest = remainder(frame.header, frame.data(), frames == 0 ? sent_ : 0);
      std::copy(rest.begin(), rest.end(), &parts[2 * frames]);
      bytes += rest[1].iov_len;
    }
    const std::optional<size_t> size = channel_->write(parts.data(), 2 * frames);
    // If the connection broke, reading will tell, after the peer's last words.
    if (!size) return drop_unsent();
    written_ += *size;

    size_t whole = 0;
    for (sent_ += *size; sending() && sent_ >= length_of(unsent_.front()); ++whole) {
      Frame& gone = unsent_.front();
      sent_ -= length_of(gone);
      pool_.give(std::move(gone.loan.use_count() == 1 ? gone.loan->copy : gone.body));
      unsent_.pop_front();
    }
    sealed_ -= whole;
    if (whole < frames) return;
  }
}

void Connection::drop_unsent() {
  unsent_.clear();
  sealed_ = sent_ = 0;
}

Connection::Drained Connection::drain(Bytes& buffer, const Recipient& recipient) {
  for (size_t delivered = 0; open_;) {
    if (delivered >= kBytesAtOnce) return Drained::kSome;
    // A long body is read into its place. Short frames come through the buffer, many at once.
    const bool direct = !refused_ && missing().iov_len >= kLongBody;
    const iovec into = direct ? missing() : iovec{buffer.data(), buffer.size()};
    const auto size = channel_->read(static_cast<uint8_t*>(into.iov_base), into.iov_len);
    if (!size) break;
    if (direct) delivered += took(*size, recipient);
    for (size_t done = 0; !direct && !refused_ && done < *size;) {
      const iovec part = missing();
      const size_t length = std::min(part.iov_len, *size - done);
      std::memcpy(part.iov_base, &buffer[done], length);
      done += length;
      delivered += took(length, recipient);
    }
    if (*size == into.iov_len) continue;
    channel_->expect(refused_ ? 0 : missing().iov_len);
    return Drained::kAll;
  }
  open_ = false;
  drop_unsent();
  return Drained::kEnded;
}

// The rest of the incoming frame's header, or else of its body.
iovec Connection::missing() {
  const bool in_header = received_ < sizeof(FrameHeader);
  return remainder(incoming_.header, body(), received_)[in_header ? 0 : 1];
}

// If its call fails while a body lands, the rest needs another place, though nobody will read it.
uint8_t* Connection::body() {
  if (is_landing()) return landing_.data;
  if (incoming_.landed) incoming_.body.resize(incoming_.header.size);
  return incoming_.body.data();
}

// Returns the length of the frame that this completes, if any.
size_t Connection::took(size_t size, const Recipient& recipient) {
  received_ += size;
  if (received_ < sizeof(FrameHeader)) return 0;
  if (received_ == sizeof(FrameHeader) && size > 0) begin_body(recipient);
  if (received_ < length_of(incoming_)) return 0;
  const FrameHeader& header = incoming_.header;
  const bool is_whole = !incoming_.landed || is_landing();
  if (is_remote() && is_whole && uint32_t(header.check) != checksum(body(), header.size)) refuse();
  incoming_.peer = peer_;
  landing_ = {};
  const size_t length = std::exchange(received_, 0);
  Frame frame = std::exchange(incoming_, {});
  if (is_whole) recipient.deliver(std::move(frame));
  return length;
}

void Connection::begin_body(const Recipient& recipient) {
  const FrameHeader& header = incoming_.header;
  if (is_remote() && header.check >> 32 != check_of(header)) refuse();
  if (header.size > kMaxFrameBody) refuse();
  if (header.size >= kLongBody) landing_ = recipient.landing_for(header);
  incoming_.landed = is_landing();
  if (!incoming_.landed) incoming_.body = pool_.take(header.size);
}

// TCP has acknowledged these bytes, so they will not come again. The connection stays open, so that
// the peer can be told of the failure.
void Connection::refuse() {
  refused_ = true;
  throw std::runtime_error("the network damaged a message from rank " + std::to_string(peer_) +
                           "; with WIRESUM_SIGN_TCP=1, TCP would send it again");
}

}  // namespace wiresum
