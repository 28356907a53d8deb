// Frames to send, and a collective's data that has arrived before the step that takes it.
//
// A long frame *borrows* its body from the caller's tensor, and is copied only if the transport
// cannot take it at once. Until it has left, nothing may write there without `reclaim`.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <tuple>

#include "frame.hpp"

namespace wiresum {

// What one peer sends for one chunk is a stream of bytes, so each end may cut it up in its own way.
class Mailbox {
 public:
  void send(int peer, FrameKind kind, uint64_t call, uint64_t index = 0, Bytes body = {});
  void send_bytes(int peer, FrameKind kind, uint64_t call, uint64_t index, const uint8_t* data,
                  size_t size);
  void send_elements(int peer, FrameKind kind, uint64_t call, uint64_t index, const Slice& source);
  std::deque<Frame>& outgoing() { return outgoing_; }

  // Copies out the bodies that are borrowed from there, or with no target all of them.
  void reclaim(const Slice* target = nullptr);

  // As Slice::write, but safe for memory that may be lent.
  template <typename Fill>
  void overwrite(const Slice& target, Fill fill) {
    reclaim(&target);
    target.write(spare_, fill);
  }

  // Takes a frame of kData or kCredit.
  void deliver(Frame frame);

  // Hands the stream's next `size` bytes to `use`, if they have come.
  template <typename Use>
  bool take(int peer, uint64_t call, uint64_t chunk, size_t size, Use use) {
    const auto found = arrived_.find({call, peer, chunk});
    if (found == arrived_.end()) return false;
    auto& [bytes, taken] = found->second;
    if (bytes.size() - taken < size) return false;
    use(bytes.data() + taken);
    taken += size;
    if (taken == bytes.size()) arrived_.erase(found);
    return true;
  }

  // For a stream that is one frame.
  std::optional<Bytes> take_all(int peer, uint64_t call, uint64_t chunk);

  bool has(int peer, uint64_t call, uint64_t chunk) const {
    return arrived_.count({call, peer, chunk}) > 0;
  }

  // Whether the peer has asked for this chunk.
  bool has_credit(int peer, uint64_t call, uint64_t chunk) const;

  // Ranks that disagreed leave data behind, and more may be on its way.
  void forget_before(uint64_t call);
  void forget_key(uint64_t key);

 private:
  struct Arrival {
    Bytes bytes;
    size_t taken = 0;
  };

  std::deque<Frame> outgoing_;
  std::map<std::tuple<uint64_t, int, uint64_t>, Arrival> arrived_;  // by call, peer and chunk
  std::map<std::pair<uint64_t, int>, FrameHeader> credits_;         // the latest, by key and peer
  uint64_t forgotten_ = 0;
  bool lending_ = false;  // some outgoing frame may have a borrowed body
  Bytes spare_;
};

}  // namespace wiresum
