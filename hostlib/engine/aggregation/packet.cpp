#include "packet.hpp"

#include <algorithm>
#include <array>

#include "hashes.hpp"

namespace wiresum {
namespace {

// Not 2^32 - 1: that would miss swapped words, and 1.5% of double bit flips.
constexpr uint64_t kPrime = 2654435761;
constexpr size_t kMaxLimbs = kMaxWords * kWordBytes / sizeof(uint32_t);

// What each 32-bit limb weighs modulo the prime, in an integer whose last limb is the last here.
constexpr auto kWeights = [] {
  std::array<uint32_t, kMaxLimbs + 1> weights{};
  uint64_t weight = 1;
  for (size_t i = weights.size(); i-- > 0;) {
    weights[i] = static_cast<uint32_t>(weight);
    weight = (weight << 32) % kPrime;
  }
  return weights;
}();

WIRESUM_KERNEL
uint64_t modulo_prime(const uint8_t* integer, size_t limbs) {
  const uint32_t* weights = kWeights.data() + kWeights.size() - limbs;
  uint64_t low = 0;
  uint64_t high = 0;
  for (size_t i = 0; i < limbs; ++i) {
    const uint64_t product = uint64_t{load_big<uint32_t>(integer, i)} * weights[i];
    low += product & 0xffffffffU;
    high += product >> 32;
  }
  return ((high % kPrime << 32) + low) % kPrime;
}

// No lane is wider than 64 bits, and none carries, so this equals adding whole words.
WIRESUM_KERNEL
void add_lanes(uint8_t* into, const uint8_t* from, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    store_big(into, i, load_big<uint64_t>(into, i) + load_big<uint64_t>(from, i));
  }
}

// Leaves the greater of each lane in `ours`, and the lesser in `theirs`.
void sort_lanes(uint8_t* ours, uint8_t* theirs, size_t bytes, Operation operation) {
  const size_t width = operation == Operation::kMax16 ? 2 : 1;
  for (size_t i = 0; i < bytes; i += width) {
    if (std::lexicographical_compare(ours + i, ours + i + width, theirs + i, theirs + i + width)) {
      std::swap_ranges(ours + i, ours + i + width, theirs + i);
    }
  }
}

// Of the block's id and its words, with zeros for those that it does not have.
uint32_t crc_of(const Header& header, const uint8_t* words) {
  constexpr size_t kIdBytes = sizeof(header.job) + sizeof(header.sequence);
  std::array<uint8_t, kIdBytes + kMaxMaximumWords * kWordBytes> bytes{};
  store(bytes.data(), 0, header.job);
  store(bytes.data(), 1, header.sequence);
  std::copy_n(words, header.words() * kWordBytes, &bytes[kIdBytes]);
  return uint32_t(softswitch::hashes::crc32(bytes.data(), bytes.size()));
}

}  // namespace

Packet::Packet(const Header& header) : bytes_(sizeof(Header) + header.words() * kWordBytes) {
  store(bytes_.data(), 0, header);
}

std::optional<Packet> Packet::parse(const uint8_t* data, size_t size, const Roster& roster) {
  if (size < sizeof(Header)) return {};
  const auto header = load<Header>(data);
  const size_t most = header.operation() == Operation::kSum ? kMaxWords : kMaxMaximumWords;
  if (header.words() > most || size != sizeof(Header) + header.words() * kWordBytes ||
      header.count == 0 || header.count > roster.size()) {
    return {};
  }
  Packet packet(Bytes(data, data + size));
  if (roster.names_all(header) && !packet.is_sound(roster)) return {};
  return packet;
}

void Packet::combine(const Packet& other) {
  Header& own = header();
  const size_t bytes = size() - sizeof(Header);
  own.count = own.count + other.header().count;
  own.contributors = own.contributors + other.header().contributors;
  own.ports = own.ports | other.header().ports;
  if (own.operation() == Operation::kSum) {
    add_lanes(payload(), other.payload(), bytes / sizeof(uint64_t));
    own.check = uint32_t((uint64_t{own.check} + other.header().check) % kPrime);
  } else {
    Packet lesser = other;
    sort_lanes(payload(), lesser.payload(), bytes, own.operation());
    own.check = own.check ^ other.header().check ^ crc_of(own, lesser.payload());
  }
}

// For a sum: the block's id once for each contributor and then the words, read as one integer.
std::optional<uint32_t> Packet::check(const Roster& roster) const {
  const std::optional<uint64_t> tags = roster.tags(header());
  if (!tags) return {};
  if (header().operation() != Operation::kSum) return uint32_t(*tags ^ crc_of(header(), payload()));
  const size_t limbs = (size() - sizeof(Header)) / sizeof(uint32_t);
  const uint64_t id = modulo_prime(&bytes_[offsetof(Header, job)], 2) * header().count % kPrime;
  const uint64_t before_words = id * kWeights[kMaxLimbs - limbs] % kPrime;
  return uint32_t((before_words + modulo_prime(payload(), limbs) + *tags) % kPrime);
}

}  // namespace wiresum
