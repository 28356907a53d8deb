// How calls reach a tensor on a GPU. They ask for copies between it and *staging* memory on the
// host, and the driver of the core has those made. A copy waits for the work that the caller's
// stream had when the call was made.
#pragma once

#include <functional>

#include "tensor.hpp"

namespace wiresum {

using StagingMemory = std::shared_ptr<uint8_t[]>;

// A copy of this size takes long enough to hide what it costs to start, and short enough for the
// network to begin early.
constexpr size_t kCopyBytes = 1 << 20;

enum class Direction : uint8_t { kToHost, kToDevice };

// Elements that follow each other in a tensor, and where they lie in the staging memory.
struct Run {
  size_t first;
  size_t count;
  size_t place = 0;
};

struct Copy {
  Direction direction;
  std::shared_ptr<DeviceMemory> device;
  std::vector<Run> runs;
  StagingMemory staging;
  std::function<void()> then;  // runs once it is made, unless its call has failed by then
};

class Copier {
 public:
  virtual ~Copier() = default;

  // It never waits: if no pinned memory is free, it gives ordinary memory, which is slower.
  virtual StagingMemory allocate(size_t bytes) = 0;

  // The copies of one tensor in one direction end in the order in which they were started.
  virtual void start(Copy copy) = 0;

  // Copies a slice to the host, and gives `use` that copy and the memory that it lies in.
  void download(const Slice& source, std::function<void(const Tensor&, const StagingMemory&)> use);

  // Copies these elements to a slice. They may change as soon as this returns.
  void upload(const uint8_t* elements, const Slice& target, std::function<void()> then);
};

}  // namespace wiresum
