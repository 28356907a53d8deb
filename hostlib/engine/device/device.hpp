// All that wiresum asks of a GPU. CUDA's driver is loaded when a tensor on one is first used, so
// nothing links against it, and the tests can load a simulated driver in its place.
//
// Any thread may call anything. A failure throws DeviceError. Nothing here is ever freed, since
// CUDA would wait for the whole device first.
#pragma once

#include <mutex>
#include <stdexcept>
#include <string>

#include "copier.hpp"

namespace wiresum {

struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using StreamHandle = uintptr_t;

// A matrix of bytes on the device, and one of the same size on the host.
struct Rows {
  uint8_t* device;
  uint8_t* host;
  size_t width;
  size_t count = 1;
  size_t device_pitch = 0;  // from one row's start to the next; at least `width`
  size_t host_pitch = 0;
};

class Device {
 public:
  static constexpr size_t kLongestPitch = (size_t{1} << 31) - 1;

  // Names the library to load in place of CUDA's driver. It must come before any other call.
  static void use_driver(std::string library);

  static Device& at(int index);
  static int index_of(StreamHandle stream);

  // Use `at`.
  explicit Device(int index);

  // Every device can copy to this memory, and write or watch a value in it.
  uint8_t* allocate_pinned(size_t bytes);

  // These add to a stream's work, and return at once unless it already has a great deal. A copy to
  // or from memory that is not pinned also waits for the work before it.
  void copy(StreamHandle stream, Direction direction, const Rows& rows);
  void write_value(StreamHandle stream, void* pinned, uint64_t value);
  void wait_for_value(StreamHandle stream, void* pinned, uint64_t least);

  // Refuses a stream whose work is being recorded for a graph, and not run.
  void require_running(StreamHandle stream);

  // Streams of our own. One that copies never waits for another, so no call can hold up the next.
  StreamHandle stream_for(Direction direction) const {
    return direction == Direction::kToHost ? to_host_ : to_device_;
  }

  // DLPack's exporters make this one wait for their own.
  StreamHandle import_stream() const { return import_; }

 private:
  friend class Event;
  class Current;

  void* context_ = nullptr;
  StreamHandle to_host_ = 0;
  StreamHandle to_device_ = 0;
  StreamHandle import_ = 0;
  std::mutex mutex_;
  std::vector<void*> spare_events_;
};

// A point in a stream: the end of the work that it has when this is made.
class Event {
 public:
  Event(Device& device, StreamHandle stream);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  Device& device() const { return device_; }
  bool has_passed() const;

 private:
  Device& device_;
  void* handle_ = nullptr;
};

}  // namespace wiresum
