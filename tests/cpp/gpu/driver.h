// GPU memory for the programs that test and measure the library. CUDA's driver is loaded at first use, so
// they build and run without CUDA. Failures are std::runtime_error.
#ifndef PSLITE_TESTS_GPU_DRIVER_H_
#define PSLITE_TESTS_GPU_DRIVER_H_

#include <dlfcn.h>

#include <cstddef>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "ps/sarray.h"

struct CUctx_st;
struct CUevent_st;
struct CUgraph_st;
struct CUmemAccessDesc_st;
struct CUmemAllocationProp_st;
struct CUstream_st;

namespace gpu {

// What is needed of cuda.h. double/declarations.cc checks it against the real one.
using Address = unsigned long long;
using Context = CUctx_st*;
using Event = CUevent_st*;
using Graph = CUgraph_st*;
using Stream = CUstream_st*;
constexpr int kDeinitialized = 4;
constexpr int kNotReady = 600;
constexpr unsigned kNonBlockingStream = 1;
constexpr unsigned kEventWithoutTiming = 2;
constexpr unsigned kPortableHostMemory = 1;
constexpr unsigned kAttachGlobal = 1;
constexpr int kGlobalCapture = 0;
constexpr int kThreadLocalCapture = 1;
constexpr int kPinnedAllocation = 1;
constexpr int kDeviceLocation = 1;
constexpr int kReadAndWrite = 3;

struct AllocationProperties {
  int type;
  int handle_types;
  int location_type;
  int device;
  void* unused[2];
};

struct Access {
  int location_type;
  int device;
  int flags;
};

inline Stream LegacyStream() { return reinterpret_cast<Stream>(1); }
inline Stream PerThreadStream() { return reinterpret_cast<Stream>(2); }

#define GPU_DRIVER_FUNCTIONS(X)                                                                  \
  X(cuInit, unsigned)                                                                            \
  X(cuGetErrorName, int, const char**)                                                           \
  X(cuDeviceGetCount, int*)                                                                      \
  X(cuDeviceGet, int*, int)                                                                      \
  X(cuDeviceGetName, char*, int, int)                                                            \
  X(cuDevicePrimaryCtxRetain, Context*, int)                                                     \
  X(cuCtxCreate_v2, Context*, unsigned, int)                                                     \
  X(cuCtxGetCurrent, Context*)                                                                   \
  X(cuCtxPushCurrent_v2, Context)                                                                \
  X(cuCtxPopCurrent_v2, Context*)                                                                \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                     \
  X(cuStreamCreate, Stream*, unsigned)                                                           \
  X(cuStreamDestroy_v2, Stream)                                                                  \
  X(cuStreamSynchronize, Stream)                                                                 \
  X(cuStreamBeginCapture_v2, Stream, int)                                                        \
  X(cuStreamEndCapture, Stream, Graph*)                                                          \
  X(cuLaunchHostFunc, Stream, void (*)(void*), void*)                                            \
  X(cuEventCreate, Event*, unsigned)                                                             \
  X(cuEventDestroy_v2, Event)                                                                    \
  X(cuEventRecord, Event, Stream)                                                                \
  X(cuEventQuery, Event)                                                                         \
  X(cuMemAlloc_v2, Address*, size_t)                                                             \
  X(cuMemAllocManaged, Address*, size_t, unsigned)                                               \
  X(cuMemAllocAsync, Address*, size_t, Stream)                                                   \
  X(cuMemAddressReserve, Address*, size_t, size_t, Address, unsigned long long)                  \
  X(cuMemCreate, unsigned long long*, size_t, const CUmemAllocationProp_st*, unsigned long long) \
  X(cuMemMap, Address, size_t, size_t, unsigned long long, unsigned long long)                   \
  X(cuMemSetAccess, Address, size_t, const CUmemAccessDesc_st*, size_t)                          \
  X(cuMemsetD8_v2, Address, unsigned char, size_t)                                               \
  X(cuMemcpyHtoD_v2, Address, const void*, size_t)                                               \
  X(cuMemcpyDtoD_v2, Address, Address, size_t)                                                   \
  X(cuMemFree_v2, Address)                                                                       \
  X(cuMemHostAlloc, void**, size_t, unsigned)                                                    \
  X(cuMemFreeHost, void*)                                                                        \
  X(cuMemsetD8Async, Address, unsigned char, size_t, Stream)                                     \
  X(cuMemcpyHtoDAsync_v2, Address, const void*, size_t, Stream)                                  \
  X(cuMemcpyDtoHAsync_v2, void*, Address, size_t, Stream)                                        \
  X(cuMemcpyDtoDAsync_v2, Address, Address, size_t, Stream)

/// The driver's functions, under their own names. Each returns 0 or an error.
struct Driver {
#define GPU_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  GPU_DRIVER_FUNCTIONS(GPU_DECLARE)
#undef GPU_DECLARE
  void* library = nullptr;
};

/// Calls the driver, and throws if that fails.
#define GPU_CALL(name, ...) ::gpu::detail::Check(::gpu::Api(), ::gpu::Api().name(__VA_ARGS__), #name)

namespace detail {

inline void Check(const Driver& driver, int result, const char* call) {
  if (result == 0) return;
  const char* name = nullptr;
  driver.cuGetErrorName(result, &name);
  throw std::runtime_error(std::string("CUDA's ") + call +
                           " failed: " + (name != nullptr ? name : "error " + std::to_string(result)));
}

template <typename Function>
void Find(void* library, const char* name, Function* function) {
  *function = reinterpret_cast<Function>(dlsym(library, name));
  if (*function == nullptr) throw std::runtime_error(std::string("CUDA's driver lacks ") + name);
}

inline Driver Load() {
  Driver driver;
  // In the library's order, so that both get the same driver.
  driver.library = dlopen("libcuda.so", RTLD_NOW);
  if (driver.library == nullptr) driver.library = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver.library == nullptr) {
    throw std::runtime_error(std::string("CUDA's driver cannot be loaded: ") + dlerror());
  }
#define GPU_FIND(name, ...) Find(driver.library, #name, &driver.name);
  GPU_DRIVER_FUNCTIONS(GPU_FIND)
#undef GPU_FIND
  Check(driver, driver.cuInit(0), "cuInit");
  return driver;
}

}  // namespace detail

inline const Driver& Api() {
  static const Driver driver = detail::Load();
  return driver;
}

inline Address AddressOf(const void* pointer) { return reinterpret_cast<Address>(pointer); }

/// Throws if there is no driver, or it finds no device.
inline int DeviceCount() {
  int count = 0;
  GPU_CALL(cuDeviceGetCount, &count);
  return count;
}

inline std::string DeviceName(int device) {
  int handle = 0;
  char name[256] = {};
  GPU_CALL(cuDeviceGet, &handle, device);
  GPU_CALL(cuDeviceGetName, name, sizeof(name) - 1, handle);
  return name;
}

/// Makes a device's primary context current until the end of the scope.
class OnDevice {
 public:
  explicit OnDevice(int device) : state_(StateOf(device)) { GPU_CALL(cuCtxPushCurrent_v2, state_.context); }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    Context popped = nullptr;
    Api().cuCtxPopCurrent_v2(&popped);
  }

  /// A non-blocking stream that all threads share.
  Stream stream() const { return state_.stream; }

 private:
  struct State {
    Context context = nullptr;
    Stream stream = nullptr;
  };

  static State StateOf(int device) {
    // Never destroyed: arrays may be freed while the process exits.
    static auto& mutex = *new std::mutex;
    static auto& states = *new std::map<int, State>;
    std::lock_guard<std::mutex> lock(mutex);
    State& state = states[device];
    if (state.stream != nullptr) return state;
    int handle = 0;
    if (Api().cuDeviceGet(&handle, device) != 0) {
      throw std::runtime_error("CUDA has no device " + std::to_string(device) + ": it finds " +
                               std::to_string(DeviceCount()));
    }
    GPU_CALL(cuDevicePrimaryCtxRetain, &state.context, handle);
    GPU_CALL(cuCtxPushCurrent_v2, state.context);
    const int result = Api().cuStreamCreate(&state.stream, kNonBlockingStream);
    Context popped = nullptr;
    GPU_CALL(cuCtxPopCurrent_v2, &popped);
    detail::Check(Api(), result, "cuStreamCreate");
    return state;
  }

  State state_;
};

namespace detail {

// A deleter may run after the driver has shut down, and must not throw.
template <typename Free>
void FreeOn(int device, Free free) noexcept {
  try {
    const OnDevice current(device);
    free();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
  }
}

inline ps::SArray<char> Own(int device, Address address, size_t bytes) {
  ps::SArray<char> array;
  const auto free = [device, address](char*) { FreeOn(device, [&] { Api().cuMemFree_v2(address); }); };
  array.reset(reinterpret_cast<char*>(address), bytes, free, ps::GPU, device);
  return array;
}

}  // namespace detail

/// A block of its own with unspecified contents, which the last copy of the array frees.
inline ps::SArray<char> Allocate(int device, size_t bytes) {
  const OnDevice current(device);
  Address address = 0;
  GPU_CALL(cuMemAlloc_v2, &address, bytes > 0 ? bytes : 1);
  return detail::Own(device, address, bytes);
}

/// Managed memory, which CUDA shares with neither another process nor a network card.
inline ps::SArray<char> AllocateManaged(int device, size_t bytes) {
  const OnDevice current(device);
  Address address = 0;
  GPU_CALL(cuMemAllocManaged, &address, bytes > 0 ? bytes : 1, kAttachGlobal);
  return detail::Own(device, address, bytes);
}

/// Memory from the pool of `cudaMallocAsync`.
inline ps::SArray<char> AllocateInStreamOrder(int device, size_t bytes) {
  const OnDevice current(device);
  Address address = 0;
  GPU_CALL(cuMemAllocAsync, &address, bytes, current.stream());
  GPU_CALL(cuStreamSynchronize, current.stream());
  return detail::Own(device, address, bytes);
}

/// Like an expandable segment of PyTorch's: pieces, at the start of a longer range of addresses. It is never
/// freed.
inline ps::SArray<char> AllocateExpandable(int device, size_t bytes) {
  constexpr size_t kPiece = 2 << 20;
  const OnDevice current(device);
  const AllocationProperties properties{kPinnedAllocation, 0, kDeviceLocation, device, {}};
  const Access access{kDeviceLocation, device, kReadAndWrite};
  Address start = 0;
  GPU_CALL(cuMemAddressReserve, &start, (bytes / kPiece + 8) * kPiece, 0, 0, 0);
  for (Address at = start; at < start + bytes; at += kPiece) {
    unsigned long long piece = 0;
    GPU_CALL(cuMemCreate, &piece, kPiece, reinterpret_cast<const CUmemAllocationProp_st*>(&properties), 0);
    GPU_CALL(cuMemMap, at, kPiece, 0, piece, 0);
    GPU_CALL(cuMemSetAccess, at, kPiece, reinterpret_cast<const CUmemAccessDesc_st*>(&access), 1);
  }
  return {reinterpret_cast<char*>(start), bytes, ps::GPU, device, ps::CPU, 0};
}

/// Pinned host memory that every device can use. It is allocated through `device`.
inline ps::SArray<char> AllocatePinned(size_t bytes, int device = 0) {
  const OnDevice current(device);
  void* data = nullptr;
  GPU_CALL(cuMemHostAlloc, &data, bytes > 0 ? bytes : 1, kPortableHostMemory);
  ps::SArray<char> array;
  array.reset(static_cast<char*>(data), bytes,
              [device](char* block) { detail::FreeOn(device, [&] { Api().cuMemFreeHost(block); }); });
  return array;
}

// These copy `bytes` bytes between the starts of arrays, and return when they have arrived. The driver's
// "synchronous" copies would not do: they may return earlier, and they use the default stream.

template <typename V>
void Upload(const ps::SArray<V>& to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  const OnDevice current(to.src_device_id_);
  GPU_CALL(cuMemcpyHtoDAsync_v2, AddressOf(to.data()), from, bytes, current.stream());
  GPU_CALL(cuStreamSynchronize, current.stream());
}

template <typename V>
void Download(void* to, const ps::SArray<V>& from, size_t bytes) {
  if (bytes == 0) return;
  const OnDevice current(from.src_device_id_);
  GPU_CALL(cuMemcpyDtoHAsync_v2, to, AddressOf(from.data()), bytes, current.stream());
  GPU_CALL(cuStreamSynchronize, current.stream());
}

template <typename V, typename W>
void CopyOnDevice(const ps::SArray<V>& to, const ps::SArray<W>& from, size_t bytes) {
  if (bytes == 0) return;
  const OnDevice current(to.src_device_id_);
  GPU_CALL(cuMemcpyDtoDAsync_v2, AddressOf(to.data()), AddressOf(from.data()), bytes, current.stream());
  GPU_CALL(cuStreamSynchronize, current.stream());
}

}  // namespace gpu

#endif  // PSLITE_TESTS_GPU_DRIVER_H_
