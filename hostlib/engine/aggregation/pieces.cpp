#include "pieces.hpp"

#include <algorithm>

#include "packet.hpp"

namespace wiresum {
namespace {

constexpr uint8_t kPieceMark = 0xd8;  // a whole packet begins with 0xd7
constexpr size_t kLongestPacket = 9000;
constexpr size_t kMostPartials = 1000;

// It is before each piece. All pieces of a packet but the last are as long as each other.
struct Tag {
  uint8_t mark = kPieceMark;
  uint8_t place = 0;    // its index in the upper four bits, and the number of pieces in the lower
  Big<uint16_t> bytes;  // of the packet
  Big<uint32_t> name;   // from the packet's check, so that one sent again has the same
};
static_assert(sizeof(Tag) == 8);

}  // namespace

void post(Outbox& outbox, Destination to, Bytes packet, bool yields) {
  if (packet.size() <= to.longest) return enqueue(outbox, {to, std::move(packet), yields});
  const auto header = load<Header>(packet.data());
  const size_t count = ceil_div(packet.size(), to.longest - sizeof(Tag));
  const size_t length = ceil_div(packet.size(), count);
  Tag tag;
  tag.bytes = uint16_t(packet.size());
  tag.name = uint32_t(header.check) + uint32_t(header.kind);
  for (size_t index = 0; index < count; ++index) {
    tag.place = uint8_t(index << 4 | count);
    const size_t own = std::min(length, packet.size() - index * length);
    Bytes piece(sizeof(tag) + own);
    store(piece.data(), 0, tag);
    std::memcpy(&piece[sizeof(tag)], &packet[index * length], own);
    enqueue(outbox, {to, std::move(piece), yields});
  }
}

bool is_piece(const uint8_t* data, size_t size) {
  return size > sizeof(Tag) && data[0] == kPieceMark;
}

std::optional<Bytes> Assembler::add(const uint8_t* piece, size_t size) {
  const auto tag = load<Tag>(piece);
  const size_t index = tag.place >> 4;
  const size_t count = tag.place & 0xf;
  const size_t offset = index < count ? index * ceil_div(tag.bytes, count) : tag.bytes;
  if (tag.bytes > kLongestPacket || offset + size - sizeof(tag) > tag.bytes) {
    ++discarded_;
    return {};
  }

  const uint64_t name = uint64_t{tag.name} << 32 | uint64_t{tag.bytes} << 4 | count;
  const auto [found, is_new] = by_name_.try_emplace(name);
  if (is_new) {
    found->second = partials_.insert(partials_.end(), {name, Bytes(tag.bytes), (1U << count) - 1});
  }
  Partial& partial = *found->second;
  std::memcpy(&partial.bytes[offset], piece + sizeof(tag), size - sizeof(tag));
  partial.missing &= ~(1U << index);
  if (partial.missing == 0) {
    Bytes packet = std::move(partial.bytes);
    partials_.erase(found->second);
    by_name_.erase(found);
    return packet;
  }
  if (partials_.size() > kMostPartials) {
    ++discarded_;
    by_name_.erase(partials_.front().name);
    partials_.pop_front();
  }
  return {};
}

}  // namespace wiresum
