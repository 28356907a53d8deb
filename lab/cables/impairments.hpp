// What faults do to the packets on a link. The emulator's cables and the simulator's links share
// it.
#pragma once

#include <chrono>
#include <map>
#include <random>
#include <vector>

namespace cables {

using Random = std::mt19937_64;
using Hold = std::chrono::duration<double, std::nano>;

// Uniform in [0, 1). The standard's distributions may draw differently in each C++ library.
inline double fraction(Random& random) { return double(random() >> 11) * 0x1p-53; }

// kNone only counts the packets, for a fault that is applied elsewhere, such as a lower rate.
enum class Impairment : uint8_t { kNone, kLose, kDuplicate, kCorrupt, kReorder, kDelay };

// One fault in force, on any number of links.
struct Effect {
  Impairment impairment;
  double chance;         // for each packet
  Hold hold;             // exactly, for a delay; at most, for a reordering
  uint64_t touched = 0;  // packets so far
};

// Those on one link. They meet a packet in the order of their handles.
using Effects = std::map<int, Effect*>;

struct Fate {
  int copies = 1;  // none if the packet is lost
  Hold hold{};
  bool corrupted = false;
};

// `size` is the packet's length on the wire. `frame` may hold only its first bytes.
inline Fate impair(const Effects& effects, std::vector<uint8_t>& frame, size_t size,
                   Random& random) {
  Fate fate;
  for (const auto& [handle, effect] : effects) {
    if (fraction(random) >= effect->chance) continue;
    ++effect->touched;
    switch (effect->impairment) {
      case Impairment::kNone: break;
      case Impairment::kLose: return {0};
      case Impairment::kDuplicate: ++fate.copies; break;
      case Impairment::kDelay: fate.hold += effect->hold; break;
      // A hold near zero would let no other packet overtake this one.
      case Impairment::kReorder: fate.hold += effect->hold * (0.2 + 0.8 * fraction(random)); break;
      case Impairment::kCorrupt:
        const size_t place = random() % size;
        if (place < frame.size()) frame[place] ^= 1U << random() % 8;
        fate.corrupted = true;
        break;
    }
  }
  return fate;
}

}  // namespace cables
