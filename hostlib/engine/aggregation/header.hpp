// A block's header. wiresum.wire.BlockV2 defines it, and a test holds this against that.
#pragma once

#include "bytes.hpp"

namespace wiresum {

// Switches do not know the second, and so only route the blocks that go to and from reducers.
constexpr uint32_t kSwitchMagic = 0xd7537502;
constexpr uint32_t kReducerMagic = 0xd7537602;

constexpr size_t kMaxWords = 32;
constexpr size_t kMaxMaximumWords = 4;
constexpr uint8_t kNoUplink = 255;

enum class Kind : uint8_t {
  kContribution = 1,
  kBypass,
  kResult,
  kRestoration,
  kRequest,
  kRepair,
  kQuery,
  kReply,
  kHello,
  kWelcome,
};

enum class Operation : uint8_t { kSum, kMax8, kMax16 };

constexpr uint8_t kRepaired = 1;  // in a result: the leader needed a repair
constexpr uint8_t kCollided = 2;  // in a result: a part came by bypass
constexpr uint8_t kUntraced = 4;  // in a repair: the result cannot come back the way that it went

// The operation and the number of words. Only packets of one shape can be combined.
constexpr uint8_t shape_of(Operation operation, size_t words) {
  return uint8_t(uint8_t(operation) << 6 | words);
}

struct Header {
  Big<uint32_t> magic;
  Kind kind = Kind::kContribution;
  uint8_t shape = 0;
  Big<uint16_t> count;
  Big<uint32_t> job;
  Big<uint32_t> sequence;
  Big<uint32_t> check;
  Big<uint64_t> contributors;
  uint8_t uplink = kNoUplink;
  uint8_t flags = 0;
  Big<uint16_t> number;  // in a result, the window; for a reducer, the leader
  Big<uint64_t> ports;

  Operation operation() const { return Operation(shape >> 6); }
  size_t words() const { return shape & 0x3f; }

  // On their way through switches, contributions and bypasses have other fields in place of the
  // last three: 56 bits of expected counts, and 32 for the way.
  void set_rising(uint64_t expected, uint64_t calm_ports) {
    flags = uint8_t(expected >> 48);
    number = uint16_t(expected >> 32);
    ports = expected << 32 | uint32_t(calm_ports | calm_ports >> 32);
  }
  uint16_t collided_at() const { return uint16_t(ports >> 16); }
  uint64_t collided_port() const { return uint64_t{1} << ports % 64; }
};
static_assert(sizeof(Header) == 40 && alignof(Header) == 1);

}  // namespace wiresum
