// CUDA's driver for two GPUs that do not exist, with all that makes a missing wait show.
//
// Each stream is a thread, which dawdles for a seeded time before every operation. A copy poisons
// its target when its turn comes, and reads its source only after that delay. A device's addresses
// are the host's with high bits set, so the host crashes if it touches one.
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "driver.hpp"

using namespace wiresum::cuda;
using namespace std::chrono_literals;

namespace {

constexpr int kDevices = 2;
constexpr int kTagShift = 56;
constexpr int kPoison = 0xA5;
constexpr Result kInvalidValue = 1;
constexpr Result kInvalidDevice = 101;
constexpr Result kInvalidContext = 201;
constexpr Result kIllegalAddress = 700;

// CUDA makes the host wait while a stream has about this much work.
constexpr size_t kMostOperations = 1024;

enum Wait { kNone, kForCaller, kForDownload, kForUpload, kForWrittenValue, kForValue };
std::atomic<int> skipped = kNone;
std::atomic<bool> copies_fail = false;
std::atomic<bool> copies_are_late = false;
std::atomic<int> captures = 0;  // under way, on any stream
std::atomic<unsigned> seeds = 0;

std::mutex pinning;
std::vector<std::pair<char*, size_t>>& pinned = *new std::vector<std::pair<char*, size_t>>;

thread_local int capture_mode = 0;
thread_local std::vector<int> contexts;  // each is its device's index

class Stream {
 public:
  Stream(int index, bool is_wiresums) : device(index), own(is_wiresums) {
    std::thread([this] { run(); }).detach();
  }

  // Returns how many operations it has ever been given.
  uint64_t add(std::function<void()> operation) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return operations_.size() < kMostOperations; });
    operations_.push_back(std::move(operation));
    changed_.notify_all();
    return done_ + operations_.size();
  }

  uint64_t end() {
    const std::lock_guard lock(mutex_);
    return done_ + operations_.size();
  }

  bool has_done(uint64_t count) const { return done_ >= count; }

  void await(uint64_t count) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return has_done(count); });
  }

  // Mostly not at all, so that a wait is also tried when it has nothing to wait for.
  void dawdle() {
    const unsigned chance = random_() % 64;
    if (chance < 12) std::this_thread::sleep_for(chance == 0 ? 2ms : chance * 20us);
  }

  const int device;
  const bool own;
  std::atomic<Wait> wait_for_it = kForCaller;  // what an event in it stands for
  std::atomic<bool> capturing = false;

 private:
  void run() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return !operations_.empty(); });
      const std::function<void()> operation = operations_.front();
      lock.unlock();
      dawdle();
      operation();
      lock.lock();
      operations_.pop_front();
      ++done_;
      changed_.notify_all();
    }
  }

  std::mt19937 random_{seeds++};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> operations_;
  std::atomic<uint64_t> done_ = 0;
};

struct Event {
  int device;
  Stream* stream = nullptr;
  uint64_t end = 0;
  Wait wait = kNone;
};

Stream& stream_at(uintptr_t handle) { return *reinterpret_cast<Stream*>(handle); }
bool is_current(int device) { return !contexts.empty() && contexts.back() == device; }
int tag_of(const void* address) { return int(reinterpret_cast<uintptr_t>(address) >> kTagShift); }

char* untagged(const void* address) {
  return reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(address) << 8 >> 8);
}

bool is_pinned(const void* address) {
  const std::lock_guard lock(pinning);
  for (const auto& [start, size] : pinned) {
    if (address >= start && address < start + size) return true;
  }
  return false;
}

}  // namespace

#define DECLARE(name, ...) Result name(__VA_ARGS__);

extern "C" {

WIRESUM_CUDA_FUNCTIONS(DECLARE)

Result cuInit(unsigned) { return kSuccess; }

Result cuGetErrorString(int result, const char** text) {
  *text = result == kIllegalAddress ? "an illegal memory access was encountered" : "invalid use";
  return kSuccess;
}

Result cuDeviceGet(int* device, int index) {
  *device = index;
  return index >= 0 && index < kDevices ? kSuccess : kInvalidDevice;
}

Result cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = reinterpret_cast<void*>(uintptr_t(device + 1));
  return kSuccess;
}

Result cuCtxPushCurrent_v2(void* context) {
  contexts.push_back(int(reinterpret_cast<uintptr_t>(context)) - 1);
  return kSuccess;
}

Result cuCtxPopCurrent_v2(void**) {
  contexts.pop_back();
  return kSuccess;
}

Result cuCtxGetDevice(int* device) {
  if (contexts.empty()) return kInvalidContext;
  *device = contexts.back();
  return kSuccess;
}

Result cuMemHostAlloc(void** memory, size_t size, unsigned) {
  if (contexts.empty()) return kInvalidContext;
  const std::lock_guard lock(pinning);
  *memory = pinned.emplace_back(static_cast<char*>(aligned_alloc(4096, size)), size).first;
  return kSuccess;
}

Result cuMemcpy2DAsync_v2(const Memcpy2D* given, uintptr_t handle) {
  Stream& stream = stream_at(handle);
  const Memcpy2D copy = *given;
  const bool to_host = copy.source.memory_type == kMemoryDevice;
  const Memcpy2D::End& host = to_host ? copy.target : copy.source;
  const Memcpy2D::End& device = to_host ? copy.source : copy.target;
  if (!is_current(stream.device)) return kInvalidContext;
  if (copies_fail || tag_of(device.device) != stream.device + 1) return kIllegalAddress;
  if (host.memory_type != kMemoryHost || std::min(host.pitch, device.pitch) < copy.width) {
    return kInvalidValue;
  }
  if (stream.own) stream.wait_for_it = to_host ? kForDownload : kForUpload;

  // Memory that is not pinned is read at once, or has been written when this returns.
  const bool pageable = !is_pinned(host.host);
  const char* from = untagged(to_host ? device.device : host.host);
  char* to = untagged(to_host ? host.host : device.device);
  const size_t extent = (copy.height - 1) * copy.source.pitch + copy.width;
  const auto early = pageable && !to_host ? std::make_shared<std::string>(from, extent) : nullptr;
  const uint64_t end = stream.add([=, &stream] {
    for (size_t row = 0; row < copy.height; ++row) {
      std::memset(to + row * copy.target.pitch, kPoison, copy.width);
    }
    stream.dawdle();
    if (copies_are_late && stream.own) std::this_thread::sleep_for(20ms);
    for (size_t row = 0; row < copy.height; ++row) {
      std::memcpy(to + row * copy.target.pitch,
                  (early ? early->data() : from) + row * copy.source.pitch, copy.width);
    }
  });
  if (pageable && to_host) stream.await(end);
  return kSuccess;
}

Result cuMemcpyAsync(void* to, const void* from, size_t size, uintptr_t stream) {
  const auto end_at = [size](const void* address) {
    void* place = const_cast<void*>(address);
    const int type = tag_of(address) == 0 ? kMemoryHost : kMemoryDevice;
    return Memcpy2D::End{0, 0, type, place, place, nullptr, size};
  };
  const Memcpy2D copy{end_at(from), end_at(to), size, 1};
  return cuMemcpy2DAsync_v2(&copy, stream);
}

Result cuStreamCreate(uintptr_t* stream, unsigned flags) {
  if (contexts.empty()) return kInvalidContext;
  *stream = reinterpret_cast<uintptr_t>(new Stream(contexts.back(), true));
  return flags == kStreamNonBlocking ? kSuccess : kInvalidValue;
}

Result cuStreamGetCtx(uintptr_t stream, void** context) {
  return cuDevicePrimaryCtxRetain(context, stream_at(stream).device);
}

Result cuStreamIsCapturing(uintptr_t stream, int* status) {
  *status = stream_at(stream).capturing;
  return kSuccess;
}

Result cuStreamWriteValue64_v2(uintptr_t stream, void* address, uint64_t value, unsigned) {
  if (!is_current(stream_at(stream).device)) return kInvalidContext;
  if (!is_pinned(address)) return kInvalidValue;
  const auto write = [=] { *static_cast<std::atomic<uint64_t>*>(address) = value; };
  skipped == kForWrittenValue ? write() : void(stream_at(stream).add(write));
  return kSuccess;
}

Result cuStreamWaitValue64_v2(uintptr_t stream, void* address, uint64_t value, unsigned) {
  if (!is_current(stream_at(stream).device)) return kInvalidContext;
  if (!is_pinned(address)) return kInvalidValue;
  if (skipped == kForValue) return kSuccess;
  stream_at(stream).add([=] {
    while (int64_t(*static_cast<std::atomic<uint64_t>*>(address) - value) < 0) {
      std::this_thread::sleep_for(20us);
    }
  });
  return kSuccess;
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return kSuccess;
}

Result cuEventCreate(void** event, unsigned) {
  if (contexts.empty()) return kInvalidContext;
  *event = new Event{contexts.back()};
  return kSuccess;
}

Result cuEventRecord(void* handle, uintptr_t stream) {
  Event& event = *static_cast<Event*>(handle);
  Stream& in = stream_at(stream);
  if (!is_current(in.device) || event.device != in.device) return kInvalidContext;
  event = {in.device, &in, in.end(), in.wait_for_it};
  return kSuccess;
}

Result cuEventQuery(void* handle) {
  const Event& event = *static_cast<Event*>(handle);
  if (captures > 0 && capture_mode != kCaptureModeRelaxed) return kInvalidValue;
  return event.wait == skipped || event.stream->has_done(event.end) ? kSuccess : kNotReady;
}

// The rest is for the tests, which play the caller's library.

uintptr_t new_stream(int device) { return reinterpret_cast<uintptr_t>(new Stream(device, false)); }
void launch(uintptr_t stream, void (*kernel)()) { stream_at(stream).add(kernel); }
void synchronize(uintptr_t stream) { stream_at(stream).await(stream_at(stream).end()); }
bool is_idle(uintptr_t stream) { return stream_at(stream).has_done(stream_at(stream).end()); }

void set_capturing(uintptr_t stream, bool capturing) {
  captures += int(capturing) - int(stream_at(stream).capturing.exchange(capturing));
}

void wait_for_stream(uintptr_t stream, uintptr_t other) {
  stream_at(stream).add([other, end = stream_at(other).end()] { stream_at(other).await(end); });
}

void seed(unsigned first) { seeds = first; }
void fail_copies(bool fail) { copies_fail = fail; }

// Copies become slow too, so that it does not take luck to see the effect.
void skip_wait(int wait) {
  skipped = wait;
  copies_are_late = true;
}

size_t pinned_bytes() {
  const std::lock_guard lock(pinning);
  size_t bytes = 0;
  for (const auto& each : pinned) bytes += each.second;
  return bytes;
}
}
