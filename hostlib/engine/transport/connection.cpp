#include "connection.hpp"

#include <algorithm>
#include <utility>

#include "checksum.hpp"

namespace wiresum {
namespace {

constexpr size_t kFramesAtOnce = 32;
constexpr size_t kLongBody = 8 << 10;

size_t length_of(const Frame& frame) { return sizeof(FrameHeader) + frame.header.size; }

uint32_t check_of(const FrameHeader& header) {
  return checksum(&header, offsetof(FrameHeader, check));
}

uint32_t check_of_body(const Frame& frame) { return checksum(frame.data(), frame.header.size); }

// What is left of a frame's header and body after `done` bytes.
std::array<iovec, 2> remainder(Frame& frame, size_t done) {
  const size_t of_header = std::min(done, sizeof(FrameHeader));
  const size_t of_body = done - of_header;
  return {{{reinterpret_cast<uint8_t*>(&frame.header) + of_header, sizeof(FrameHeader) - of_header},
           {const_cast<uint8_t*>(frame.data()) + of_body, frame.header.size - of_body}}};
}

}  // namespace

void Connection::enqueue(Frame frame) {
  if (!open_) return;
  enqueued_ += length_of(frame);
  if (is_remote()) {  // two flipped bits can cancel in TCP's checksum
    frame.header.check = uint64_t{check_of(frame.header)} << 32 | check_of_body(frame);
  }
  unsent_.push_back(std::move(frame));
}

void Connection::flush() {
  while (sending()) {
    std::array<iovec, 2 * kFramesAtOnce> parts{};
    const size_t frames = std::min(kFramesAtOnce, unsent_.size());
    for (size_t i = 0; i < frames; ++i) {
      std::copy_n(remainder(unsent_[i], i == 0 ? sent_ : 0).begin(), 2, &parts[2 * i]);
    }
    const std::optional<size_t> size = channel_->write(parts.data(), 2 * frames);
    // If the connection broke, reading will tell, after the peer's last words.
    if (!size) return unsent_.clear();
    written_ += *size;

    size_t whole = 0;
    for (sent_ += *size; sending() && sent_ >= length_of(unsent_.front()); ++whole) {
      sent_ -= length_of(unsent_.front());
      Frame& gone = unsent_.front();
      pool_.give(std::move(gone.loan ? gone.loan->copy : gone.body));
      unsent_.pop_front();
    }
    if (whole < frames) return;
  }
}

bool Connection::drain(Bytes& buffer, const std::function<void(Frame)>& deliver) {
  while (open_) {
    // A long body is read into its place. Short frames come through the buffer, many at once.
    const bool direct = !refused_ && missing().iov_len >= kLongBody;
    const iovec into = direct ? missing() : iovec{buffer.data(), buffer.size()};
    const auto size = channel_->read(static_cast<uint8_t*>(into.iov_base), into.iov_len);
    if (!size) break;
    if (direct) took(*size, deliver);
    for (size_t done = 0; !direct && !refused_ && done < *size;) {
      const iovec part = missing();
      const size_t length = std::min(part.iov_len, *size - done);
      std::memcpy(part.iov_base, &buffer[done], length);
      done += length;
      took(length, deliver);
    }
    if (*size == into.iov_len) continue;
    channel_->expect(refused_ ? 0 : missing().iov_len);
    return true;
  }
  open_ = false;
  unsent_.clear();
  return false;
}

// The rest of the incoming frame's header, or else of its body.
iovec Connection::missing() {
  return remainder(incoming_, received_)[received_ < sizeof(FrameHeader) ? 0 : 1];
}

void Connection::took(size_t size, const std::function<void(Frame)>& deliver) {
  const FrameHeader& header = incoming_.header;
  const bool checked = is_remote();
  received_ += size;
  if (received_ < sizeof(FrameHeader)) return;
  if (received_ == sizeof(FrameHeader)) {
    if (checked && header.check >> 32 != check_of(header)) refuse();
    if (header.size > kMaxFrameBody) refuse();
    incoming_.body = pool_.take(header.size);
  }
  if (received_ < length_of(incoming_)) return;
  if (checked && uint32_t(header.check) != check_of_body(incoming_)) refuse();
  incoming_.peer = peer_;
  received_ = 0;
  deliver(std::exchange(incoming_, {}));
}

// TCP has acknowledged these bytes, so they will not come again. The connection stays open, so that
// the peer can be told of the failure.
void Connection::refuse() {
  refused_ = true;
  throw std::runtime_error("the network damaged a message from rank " + std::to_string(peer_) +
                           "; with WIRESUM_SIGN_TCP=1, TCP would send it again");
}

}  // namespace wiresum
