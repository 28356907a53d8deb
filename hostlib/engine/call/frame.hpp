// Messages between two ranks, over a reliable and ordered transport.
#pragma once

#include <memory>
#include <utility>

#include "call.hpp"

namespace wiresum {

enum class FrameKind : uint32_t {
  // Of the collective number `call`:
  kData,    // bytes for the steps of chunk `index`
  kCredit,  // you may send the chunks before `index`

  // Of the sender's transfer number `call`:
  kOffer,       // I have a tensor with the tag `index`; the body describes it
  kPiece,       // its next elements
  kGrant,       // you may send the elements before `index`
  kRefusal,     // the body is the outcome: my receive does not fit it
  kEagerFreed,  // I no longer hold `index` bytes that you sent eagerly

  // Of the sender's persistent request number `call`:
  kPersistentPiece,  // the next piece, of start `index`
  kReadyPiece,       // the same from a ready send
  kClearToSend,      // you may send the pieces before `index`
  kUnready,          // start `index` came before its receive was started, and is dropped
  kConfirm,          // answer once you have seen the starts before `index`
  kConfirmed,        // I have

  // Of the communicator:
  kProbe,    // a liveness probe: have you made the collective `call`? My clock reads `index`
  kPresent,  // I have; the body is the nanoseconds since it moved, and my latest call in words
  kAbsent,   // I have not; the same, but since anything moved. In both, `index` is the probe's
  kLeaving,  // I close, having finished my sends and collectives
  kFailed,   // the body is the outcome that ended my communicator, before the collective `call`
  kWake,     // every rank has reached the arena's barrier that you sleep at
};

struct FrameHeader {
  uint32_t size;  // of the body
  FrameKind kind;
  uint64_t call;
  uint64_t index;
  uint64_t check = 0;  // over TCP: of the fields above in its upper half, and of the body below
};

// The opening and closing rounds' messages are data for chunks that no schedule has.
constexpr uint64_t kDigestChunk = ~uint64_t{0};
constexpr uint64_t kVerdictChunk = kDigestChunk - 1;
constexpr uint64_t kClosingChunk = kDigestChunk - 2;
constexpr uint64_t kGroupChunk = kDigestChunk - 3;

// A persistent collective's `call` has the top bit set, then its key, then its start's lowest byte.
constexpr uint64_t kPersistentKeys = uint64_t{1} << 55;
constexpr uint64_t call_of_start(uint64_t key, uint64_t start) {
  return (kPersistentKeys | key) << 8 | (start & 0xff);
}

// Zero for a collective that is not persistent.
constexpr uint64_t key_of(uint64_t call) {
  return call >> 63 == 0 ? 0 : (call >> 8) - kPersistentKeys;
}

// Far above any chunk. A longer frame means that the stream is not ours.
constexpr size_t kMaxFrameBody = size_t{16} << 20;

// Bytes that are still in a tensor's memory, until the mailbox has to reclaim that.
struct Loan {
  const uint8_t* data;
  size_t size;
  Bytes copy{};                                  // once it is reclaimed, `data` points here
  std::optional<uint32_t> check = std::nullopt;  // computed once, however many frames borrow it
};

// The place in a tensor where a long frame's body is put as it arrives, which spares it a copy.
// Once `permit` has expired, the call has failed, and that memory may be gone.
struct Landing {
  uint8_t* data = nullptr;
  std::weak_ptr<void> permit{};
};

struct Frame {
  int peer;
  FrameHeader header;
  Bytes body;
  std::shared_ptr<Loan> loan = nullptr;  // if set, it stands for the body
  bool landed = false;                   // the body is in its place already, and not here

  const uint8_t* data() const { return loan ? loan->data : body.data(); }
};

void append_number(Bytes& body, uint64_t number);
void append_text(Bytes& body, const std::string& text);
Bytes body_of(const Outcome& outcome);

// Reads a body from the front. Throws if it ends early, or makes no sense.
class BodyReader {
 public:
  explicit BodyReader(const Bytes& body) : body_(body) {}

  uint64_t number() { return load<uint64_t>(bytes(sizeof(uint64_t))); }
  std::string text();
  Outcome outcome();
  Outcome failure();  // an outcome that is not kDone

 private:
  const uint8_t* bytes(size_t size);

  const Bytes& body_;
  size_t position_ = 0;
};

}  // namespace wiresum
