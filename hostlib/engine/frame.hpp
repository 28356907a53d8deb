// Messages between two ranks, over a reliable and ordered transport.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <tuple>

#include "schedule.hpp"

namespace wiresum {

enum class FrameKind : uint32_t {
  kData,      // for a step of `chunk` in `call`
  kRollCall,  // who has entered `call`?
  kPresent,   // I have, and wait like you
  kLeaving,   // I close, having finished the calls before `call`
  kReleased,  // I have finished those too, so your results are no longer needed
  kFailed,    // the body is the outcome that ended my communicator
};

struct FrameHeader {
  uint32_t size;  // of the body
  FrameKind kind;
  uint64_t call;
  uint64_t chunk;
};

// Far above any chunk. A longer frame means that the stream is not ours.
constexpr size_t kMaxFrameBody = size_t{16} << 20;

struct Frame {
  int peer;
  FrameHeader header;
  Bytes body;
};

// Frames to send, and data that has arrived before the step that takes it. No rank can be more
// than a schedule's depth ahead of another, so both are bounded.
class Mail {
 public:
  void send(int peer, FrameKind kind, uint64_t call, uint64_t chunk = 0, Bytes body = {});
  void deliver(Frame frame);

  // The oldest such message, if it has come.
  std::optional<Bytes> take(int peer, uint64_t call, uint64_t chunk);

  std::deque<Frame>& outgoing() { return outgoing_; }

 private:
  std::deque<Frame> outgoing_;
  std::multimap<std::tuple<int, uint64_t, uint64_t>, Bytes> arrived_;
};

void append_text(Bytes& body, const std::string& text);
void append_outcome(Bytes& body, const Outcome& outcome);

// Reads a body from the front. Throws if it ends early.
class BodyReader {
 public:
  explicit BodyReader(const Bytes& body) : body_(body) {}

  const uint8_t* bytes(size_t size);
  std::string text();
  Outcome outcome();

 private:
  uint32_t number() { return load<uint32_t>(bytes(sizeof(uint32_t))); }

  const Bytes& body_;
  size_t position_ = 0;
};

}  // namespace wiresum
