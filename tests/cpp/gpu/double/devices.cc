// Starting the driver, its devices and contexts, and the faults that tests ask for.
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <utility>

#include "state.h"

namespace cuda_double {
namespace {

constexpr int kDeepestStack = 16;
constexpr const char* kFaultNames[kFaults] = {
    "no_init",        "no_pinned",   "no_ipc_export", "no_ipc_import",    "no_dma_buf",
    "copies_refused", "copies_fail", "copies_hang",   "gpu_thread_blind", "closes_hang",
    "no_flush",       "writes_held", "flushes_lost"};

struct Thread {
  CUcontext contexts[kDeepestStack];
  int depth;
  CUstreamCaptureMode capture_mode;
};

// Under any other model, a thread's first call would allocate.
[[gnu::tls_model("initial-exec")]] thread_local Thread this_thread;

std::atomic<bool> is_initialized{false};
std::atomic<bool> is_forked{false};
std::atomic<bool> has_shut_down{false};
CUctx_st primary_contexts[kMostDevices];

void SetFault(const std::string& name, bool is_on) {
  const auto* found = std::find(kFaultNames, kFaultNames + kFaults, name);
  if (found == kFaultNames + kFaults) Forbid("naming a fault that does not exist");
  Shared().faults[found - kFaultNames] = is_on;
}

void ReadSettings() {
  const char* devices = std::getenv("CUDA_DOUBLE_DEVICES");
  Shared().devices = devices != nullptr && *devices != '\0' ? std::min(std::atoi(devices), kMostDevices) : 2;
  const char* faults = std::getenv("CUDA_DOUBLE_FAULTS");
  std::istringstream names(faults != nullptr ? faults : "");
  for (std::string name; std::getline(names, name, ',');) SetFault(name, true);
  for (int device = 0; device < kMostDevices; ++device) primary_contexts[device].device = device;
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  // As the real one does, so that older exit hooks and all destructor functions find no driver.
  if (std::atexit([] { has_shut_down = true; }) != 0) Forbid("running out of exit hooks");
}

bool IsDevice(CUdevice device) { return device >= 0 && device < Shared().devices; }

struct ErrorText {
  CUresult error;
  const char* name;
  const char* text;
};

#define ERROR_TEXT(error, text) \
  ErrorText { error, #error, text }
constexpr ErrorText kErrorTexts[] = {
    ERROR_TEXT(CUDA_SUCCESS, "no error"),
    ERROR_TEXT(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialized"),
    ERROR_TEXT(CUDA_ERROR_NO_DEVICE, "there is no device"),
    ERROR_TEXT(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR_TEXT(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    ERROR_TEXT(CUDA_ERROR_MAP_FAILED, "mapping failed"),
    ERROR_TEXT(CUDA_ERROR_ALREADY_MAPPED, "already mapped"),
    ERROR_TEXT(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_STATE, "not possible in this state"),
    ERROR_TEXT(CUDA_ERROR_NOT_FOUND, "not found"),
    ERROR_TEXT(CUDA_ERROR_NOT_READY, "not ready"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    ERROR_TEXT(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    ERROR_TEXT(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the driver does not match the kernel's module"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call has spoilt the capture"),
};
#undef ERROR_TEXT

CUresult Describe(CUresult error, const char* ErrorText::*field, const char** text) {
  *text = nullptr;
  if (has_shut_down) return CUDA_ERROR_DEINITIALIZED;
  for (const ErrorText& known : kErrorTexts) {
    if (known.error == error) *text = known.*field;
  }
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

State& Shared() {
  static auto& state = *new State;
  return state;
}

void Forbid(const char* deed) {
  std::fprintf(stderr, "FAILED: the double of CUDA forbids %s\n", deed);
  _exit(72);
}

CUcontext CurrentContext() {
  return this_thread.depth > 0 ? this_thread.contexts[this_thread.depth - 1] : nullptr;
}

CUresult Enter(int needs, Lock* lock) {
  // Before the lock, which a thread that the child lacks may hold.
  if (!is_initialized || is_forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (has_shut_down) return CUDA_ERROR_DEINITIALIZED;
  *lock = Lock(Shared().mutex);
  if ((needs & kNoCapture) != 0 && this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
      SpoilCapture()) {
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  if ((needs & kContext) == 0) return CUDA_SUCCESS;
  if (CurrentContext() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (!CurrentContext()->is_primary) Forbid("work in a context other than the primary one");
  return Shared().sticky_error;
}

}  // namespace cuda_double

using namespace cuda_double;

extern "C" {

CUresult cuInit(unsigned int Flags) {
  if (is_forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (Flags != 0) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock(Shared().mutex);
  static std::once_flag once;
  std::call_once(once, ReadSettings);
  if (Shared().faults[kNoInit]) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  if (Shared().devices <= 0) return CUDA_ERROR_NO_DEVICE;
  is_initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* driverVersion) {
  *driverVersion = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** pStr) { return Describe(error, &ErrorText::name, pStr); }

CUresult cuGetErrorString(CUresult error, const char** pStr) {
  return Describe(error, &ErrorText::text, pStr);
}

CUresult cuDeviceGetCount(int* count) {
  ENTER(kNothing);
  *count = Shared().devices;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  ENTER(kNothing);
  if (!IsDevice(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int len, CUdevice dev) {
  ENTER(kNothing);
  if (!IsDevice(dev)) return CUDA_ERROR_INVALID_DEVICE;
  std::snprintf(name, len, "Test double %d", dev);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice dev) {
  ENTER(kNothing);
  if (!IsDevice(dev)) return CUDA_ERROR_INVALID_DEVICE;
  const bool* faults = Shared().faults;
  switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
      *pi = faults[kNoDmaBuf] ? 0 : 1;
      break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *pi = 8;
      break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
      *pi = CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE;
      break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
      *pi = faults[kNoFlush] ? 0 : CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
      break;
    default:
      Forbid("a device attribute that it does not model");
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* pciBusId, int len, CUdevice dev) {
  ENTER(kNothing);
  if (!IsDevice(dev)) return CUDA_ERROR_INVALID_DEVICE;
  std::snprintf(pciBusId, len, "FFFF:%02X:00.0", dev);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev) {
  ENTER(kNothing);
  if (!IsDevice(dev)) return CUDA_ERROR_INVALID_DEVICE;
  *pctx = &primary_contexts[dev];
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext* pctx, unsigned int /*flags*/, CUdevice dev) {
  if (const CUresult refusal = cuDeviceGet(&dev, dev)) return refusal;
  *pctx = new CUctx_st{dev, false};
  return cuCtxPushCurrent(*pctx);
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  ENTER(kNothing);
  *pctx = CurrentContext();
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  ENTER(kNothing);
  if (ctx == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (this_thread.depth == kDeepestStack) Forbid("pushing contexts without popping them");
  this_thread.contexts[this_thread.depth++] = ctx;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* pctx) {
  ENTER(kNothing);
  if (this_thread.depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (pctx != nullptr) *pctx = CurrentContext();
  --this_thread.depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() { Forbid("waiting for the whole device"); }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  ENTER(kNothing);
  std::swap(*mode, this_thread.capture_mode);
  return CUDA_SUCCESS;
}

void cuda_double_count(CudaDoubleCounts* counts) {
  const Lock lock(Shared().mutex);
  *counts = Shared().counts;
}

void cuda_double_set_fault(const char* name, bool is_on) {
  const Lock lock(Shared().mutex);
  SetFault(name, is_on);
  WakeStreams();
}
}
