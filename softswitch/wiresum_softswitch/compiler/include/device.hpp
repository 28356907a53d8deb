// What a translated program looks like from outside: packets in and out, and the state that a
// controller may set or read. Nothing here does I/O or locks.
#pragma once

#include <map>

#include "table.hpp"

namespace softswitch {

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
