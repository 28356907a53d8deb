// Plays two hosts and a spine around a leaf, with a window of blocks under way. For each block the
// leaf takes in three frames, and sends out three.
#include <endian.h>

#include <chrono>
#include <cstring>

#include "sockets.hpp"

namespace {

// So many that a switch never waits for the load.
constexpr int kWindow = 96;

// Offsets in a frame.
constexpr size_t kSequence = 58;
constexpr size_t kContributors = 98;
constexpr size_t kRead = 128;

}  // namespace

// `frames` has what goes into each port. The spine answers a frame that begins as `sum` does.
// Returns how many blocks came back to the first host.
extern "C" long load(const char* const* names, const uint8_t* const* frames, size_t size,
                     const uint8_t* sum, int milliseconds) {
  Sockets sockets(names);
  if (!sockets.bound) return 0;
  std::vector<Batch> out(kPorts, Batch(size));
  for (int port = 0; port < kPorts; ++port) {
    for (int i = 0; i < Batch::kMost; ++i) std::memcpy(out[port].frame(i), frames[port], size);
  }

  static uint64_t next = 0;  // a switch remembers the blocks of earlier calls
  const auto contribute = [&](int count) {
    for (const Port host : {kFirstHost, kSecondHost}) {
      for (int i = 0; i < count; ++i) {
        const uint64_t sequence = htobe64(next + i);
        std::memcpy(out[host].frame(i) + kSequence, &sequence, sizeof(sequence));
      }
      out[host].send(sockets.polled.at(host), count);
    }
    if (count > 0) next += count;
  };

  long blocks = 0;
  Batch in(kRead);
  const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
  for (bool idle = true; std::chrono::steady_clock::now() < until; idle = !sockets.wait(100)) {
    if (idle) {
      for (int blocks_out = 0; blocks_out < kWindow; blocks_out += Batch::kMost) {
        contribute(Batch::kMost);
      }
      continue;
    }
    int sums = 0;
    for (int i = 0, count = in.receive(sockets.polled[kSpine]); i < count; ++i) {
      const uint8_t* frame = in.frame(i);
      if (std::memcmp(frame + kContributors, sum + kContributors, kRead - kContributors) == 0) {
        std::memcpy(out[kSpine].frame(sums++) + kSequence, frame + kSequence, sizeof(next));
      }
    }
    out[kSpine].send(sockets.polled[kSpine], sums);
    in.receive(sockets.polled[kSecondHost]);
    const int results = in.receive(sockets.polled[kFirstHost]);
    contribute(results);
    if (results > 0) blocks += results;
  }
  return blocks;
}
