#include "mailbox.hpp"

namespace wiresum {
namespace {

// Spans that follow each other share a frame up to here. Beyond, a header costs less than a move.
constexpr size_t kSharedFrame = 16 << 10;

}  // namespace

void Mailbox::send(int peer, FrameKind kind, uint64_t call, uint64_t index, Bytes body) {
  const FrameHeader header{static_cast<uint32_t>(body.size()), kind, call, index};
  outgoing_.push_back({peer, header, std::move(body)});
}

void Mailbox::send_data(int peer, uint64_t call, uint64_t chunk, const uint8_t* data, size_t size) {
  const auto continues = [&](const Frame& last) {
    return last.peer == peer && last.header.kind == FrameKind::kData && last.header.call == call &&
           last.header.index == chunk && last.body.size() + size <= kSharedFrame;
  };
  if (outgoing_.empty() || !continues(outgoing_.back())) send(peer, FrameKind::kData, call, chunk);
  Frame& frame = outgoing_.back();
  frame.body.insert(frame.body.end(), data, data + size);
  frame.header.size = static_cast<uint32_t>(frame.body.size());
}

void Mailbox::deliver(Frame frame) {
  if (frame.header.call < forgotten_) return;
  if (frame.header.kind == FrameKind::kCredit) {
    ready_[{key_of(frame.header.call), frame.peer}] = frame.header;
    return;
  }
  Bytes& bytes = arrived_[{frame.header.call, frame.peer, frame.header.index}].bytes;
  if (bytes.empty()) {
    bytes = std::move(frame.body);
  } else {
    bytes.insert(bytes.end(), frame.body.begin(), frame.body.end());
  }
}

std::optional<Bytes> Mailbox::take_all(int peer, uint64_t call, uint64_t chunk) {
  auto node = arrived_.extract({call, peer, chunk});
  if (node.empty()) return {};
  return std::move(node.mapped().bytes);
}

bool Mailbox::has_credit(int peer, uint64_t call, uint64_t chunk) const {
  const auto found = ready_.find({key_of(call), peer});
  return found != ready_.end() && found->second.call == call && chunk < found->second.index;
}

void Mailbox::forget_key(uint64_t key) {
  ready_.erase(ready_.lower_bound({key, 0}), ready_.lower_bound({key + 1, 0}));
}

void Mailbox::forget_before(uint64_t call) {
  forgotten_ = call;
  arrived_.erase(arrived_.begin(), arrived_.lower_bound({call, 0, 0}));
}

}  // namespace wiresum
