#include "device.hpp"

#include <dlfcn.h>

#include <map>

#include "driver.hpp"

namespace wiresum {
namespace {

std::string& driver_name() {
  static std::string name = "libcuda.so.1";
  return name;
}

void* require_loaded(void* found) {
  if (found != nullptr) return found;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the C library keeps this text for each thread
  throw DeviceError(std::string("it needs a driver for CUDA 12 or later: ") + dlerror());
}

template <typename... Arguments>
using Function = cuda::Result (*)(Arguments...);

struct Driver {
  void* library = require_loaded(dlopen(driver_name().c_str(), RTLD_NOW));

#define WIRESUM_LOAD(name, ...) \
  Function<__VA_ARGS__> name =  \
      bit_cast<Function<__VA_ARGS__>>(require_loaded(dlsym(library, #name)));
  WIRESUM_CUDA_FUNCTIONS(WIRESUM_LOAD)
};

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

void check(cuda::Result result, const char* function) {
  if (result == cuda::kSuccess) return;
  const char* text = nullptr;
  driver().cuGetErrorString(result, &text);
  throw DeviceError(std::string(function) + " failed: " + (text ? text : "unknown error"));
}

#define WIRESUM_CALL(function, ...) check(driver().function(__VA_ARGS__), #function)

}  // namespace

// Makes a context this thread's current one, and afterwards gives it back the one that it had.
class Device::Current {
 public:
  explicit Current(void* context) { WIRESUM_CALL(cuCtxPushCurrent_v2, context); }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    void* popped = nullptr;
    pop_(&popped);
  }

 private:
  decltype(Driver::cuCtxPopCurrent_v2) pop_ = driver().cuCtxPopCurrent_v2;
};

void Device::use_driver(std::string library) { driver_name() = std::move(library); }

Device& Device::at(int index) {
  static std::mutex mutex;
  static auto& devices = *new std::map<int, Device>;
  const std::lock_guard lock(mutex);
  return devices.try_emplace(index, index).first->second;
}

int Device::index_of(StreamHandle stream) {
  void* context = nullptr;
  WIRESUM_CALL(cuStreamGetCtx, stream, &context);
  const Current current(context);
  int index = 0;
  WIRESUM_CALL(cuCtxGetDevice, &index);
  return index;
}

// The primary context is the one that torch, CuPy and CUDA's runtime use.
Device::Device(int index) {
  int device = 0;
  WIRESUM_CALL(cuInit, 0);
  WIRESUM_CALL(cuDeviceGet, &device, index);
  WIRESUM_CALL(cuDevicePrimaryCtxRetain, &context_, device);
  const Current current(context_);
  for (StreamHandle* stream : {&to_host_, &to_device_, &import_}) {
    WIRESUM_CALL(cuStreamCreate, stream, cuda::kStreamNonBlocking);
  }
}

uint8_t* Device::allocate_pinned(size_t bytes) {
  const Current current(context_);
  void* memory = nullptr;
  WIRESUM_CALL(cuMemHostAlloc, &memory, bytes,
               cuda::kHostAllocPortable | cuda::kHostAllocDeviceMap);
  return static_cast<uint8_t*>(memory);
}

void Device::copy(StreamHandle stream, Direction direction, const Rows& rows) {
  const Current current(context_);
  const bool to_host = direction == Direction::kToHost;
  if (rows.count == 1) {
    WIRESUM_CALL(cuMemcpyAsync, to_host ? rows.host : rows.device,
                 to_host ? rows.device : rows.host, rows.width, stream);
    return;
  }
  using End = cuda::Memcpy2D::End;
  const End host{0, 0, cuda::kMemoryHost, rows.host, nullptr, nullptr, rows.host_pitch};
  const End device{0, 0, cuda::kMemoryDevice, nullptr, rows.device, nullptr, rows.device_pitch};
  const cuda::Memcpy2D copy{to_host ? device : host, to_host ? host : device, rows.width,
                            rows.count};
  WIRESUM_CALL(cuMemcpy2DAsync_v2, &copy, stream);
}

// By default the value becomes visible only after all that the stream has written before.
void Device::write_value(StreamHandle stream, void* pinned, uint64_t value) {
  const Current current(context_);
  WIRESUM_CALL(cuStreamWriteValue64_v2, stream, pinned, value, 0);
}

void Device::wait_for_value(StreamHandle stream, void* pinned, uint64_t least) {
  const Current current(context_);
  WIRESUM_CALL(cuStreamWaitValue64_v2, stream, pinned, least, cuda::kWaitValueGeq);
}

void Device::require_running(StreamHandle stream) {
  const Current current(context_);
  int capturing = 0;
  WIRESUM_CALL(cuStreamIsCapturing, stream, &capturing);
  if (capturing != 0) throw DeviceError("its calls cannot be captured in a CUDA graph");
}

Event::Event(Device& device, StreamHandle stream) : device_(device) {
  {
    const std::lock_guard lock(device.mutex_);
    if (!device.spare_events_.empty()) {
      handle_ = device.spare_events_.back();
      device.spare_events_.pop_back();
    }
  }
  const Device::Current current(device.context_);
  if (handle_ == nullptr) WIRESUM_CALL(cuEventCreate, &handle_, cuda::kEventDisableTiming);
  WIRESUM_CALL(cuEventRecord, handle_, stream);
}

// The engine's thread may be the last to hold one, and must never wait for the driver.
Event::~Event() {
  const std::lock_guard lock(device_.mutex_);
  device_.spare_events_.push_back(handle_);
}

bool Event::has_passed() const {
  const Device::Current current(device_.context_);
  // In the default mode, the query would ruin a graph that another thread is capturing.
  int mode = cuda::kCaptureModeRelaxed;
  WIRESUM_CALL(cuThreadExchangeStreamCaptureMode, &mode);
  const cuda::Result result = driver().cuEventQuery(handle_);
  WIRESUM_CALL(cuThreadExchangeStreamCaptureMode, &mode);
  if (result != cuda::kNotReady) check(result, "cuEventQuery");
  return result == cuda::kSuccess;
}

}  // namespace wiresum
