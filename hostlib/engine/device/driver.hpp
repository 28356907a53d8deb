// The part of CUDA's driver API that wiresum calls, declared here so that it builds without CUDA.
#pragma once

#include <cstddef>
#include <cstdint>

namespace wiresum::cuda {

using Result = int;
constexpr Result kSuccess = 0;
constexpr Result kNotReady = 600;

constexpr unsigned kStreamNonBlocking = 1;  // it does not wait for the default stream
constexpr unsigned kEventDisableTiming = 2;
constexpr unsigned kHostAllocPortable = 1;
constexpr unsigned kHostAllocDeviceMap = 2;
constexpr unsigned kWaitValueGeq = 0;
constexpr int kCaptureModeRelaxed = 2;
constexpr int kMemoryHost = 1;
constexpr int kMemoryDevice = 2;

// CUDA_MEMCPY2D.
struct Memcpy2D {
  struct End {
    size_t x;
    size_t y;
    int memory_type;
    void* host;
    void* device;
    void* array;
    size_t pitch;
  };
  End source;
  End target;
  size_t width;
  size_t height;
};

}  // namespace wiresum::cuda

// Each function returns a Result. A stream is a uintptr_t, and any other handle a void*.
#define WIRESUM_CUDA_FUNCTIONS(X)                                  \
  X(cuInit, unsigned)                                              \
  X(cuGetErrorString, int, const char**)                           \
  X(cuDeviceGet, int*, int)                                        \
  X(cuDevicePrimaryCtxRetain, void**, int)                         \
  X(cuCtxPushCurrent_v2, void*)                                    \
  X(cuCtxPopCurrent_v2, void**)                                    \
  X(cuCtxGetDevice, int*)                                          \
  X(cuMemHostAlloc, void**, size_t, unsigned)                      \
  X(cuMemcpyAsync, void*, const void*, size_t, uintptr_t)          \
  X(cuMemcpy2DAsync_v2, const wiresum::cuda::Memcpy2D*, uintptr_t) \
  X(cuStreamCreate, uintptr_t*, unsigned)                          \
  X(cuStreamGetCtx, uintptr_t, void**)                             \
  X(cuStreamIsCapturing, uintptr_t, int*)                          \
  X(cuStreamWriteValue64_v2, uintptr_t, void*, uint64_t, unsigned) \
  X(cuStreamWaitValue64_v2, uintptr_t, void*, uint64_t, unsigned)  \
  X(cuThreadExchangeStreamCaptureMode, int*)                       \
  X(cuEventCreate, void**, unsigned)                               \
  X(cuEventRecord, void*, uintptr_t)                               \
  X(cuEventQuery, void*)
