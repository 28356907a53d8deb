// What a translated program looks like from outside: packets in and out, and the state that a
// controller may set or read. Nothing here does I/O or locks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

namespace softswitch {

using Key = std::array<uint64_t, 8>;

struct ActionCall {
  int action = -1;  // its id in the program's JSON
  std::vector<uint64_t> arguments;
};

struct TableEntry {
  Key value;
  Key mask;
  int64_t priority;  // the highest wins; for a prefix, its length
  ActionCall call;
};

// Exact, prefix and ternary matching alike: one hash map for each mask in use.
class Table {
 public:
  void assign(const std::vector<TableEntry>& entries, const ActionCall& fallback) {
    fallback_ = fallback;
    by_mask_.clear();
    for (const TableEntry& entry : entries) {
      auto [stored, fresh] = by_mask_[entry.mask].emplace(masked(entry.value, entry.mask), entry);
      if (!fresh && entry.priority > stored->second.priority) stored->second = entry;
    }
  }

  const ActionCall& lookup(const Key& key, bool& hit) const {
    const TableEntry* best = nullptr;
    for (const auto& [mask, entries] : by_mask_) {
      const auto found = entries.find(masked(key, mask));
      if (found != entries.end() && (best == nullptr || found->second.priority > best->priority)) {
        best = &found->second;
      }
    }
    hit = best != nullptr;
    return hit ? best->call : fallback_;
  }

 private:
  struct Hash {
    size_t operator()(const Key& key) const {
      uint64_t hash = 0;
      for (const uint64_t field : key) hash = hash * 0x9e3779b97f4a7c15U + field;
      return hash;
    }
  };

  static Key masked(Key key, const Key& mask) {
    for (size_t i = 0; i < key.size(); ++i) key[i] &= mask[i];
    return key;
  }

  std::map<Key, std::unordered_map<Key, TableEntry, Hash>> by_mask_;
  ActionCall fallback_;
};

struct Count {
  uint64_t packets = 0;
  uint64_t bytes = 0;
};

struct Replica {
  uint32_t port;
  uint32_t instance;
};

using Replication = std::map<uint32_t, std::vector<Replica>>;

class Output {
 public:
  virtual ~Output() = default;
  virtual void emit(uint32_t port, const uint8_t* frame, size_t size) = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  // Takes one frame through the pipeline, with all its copies and later passes.
  virtual void process(uint32_t port, const uint8_t* frame, size_t size, uint64_t micros,
                       Output& output) = 0;

  // By their ids in the program's JSON.
  std::map<int, Table> tables;
  std::map<int, std::vector<Count>> counters;

  Replication groups;
  Replication sessions;
};

// The symbol that a translated program exports.
using DeviceFactory = Device* (*)();
constexpr const char* kDeviceFactory = "wiresum_device";

}  // namespace softswitch
