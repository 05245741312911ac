// Streams and events. A copy reads and writes nothing when it is queued. It happens when a thread waits for
// it, when one asks after it and it is no longer fresh, or else much later. That includes the copies and
// fills that are called synchronous, where CUDA lets those return early.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <thread>
#include <utility>

#include "state.h"

namespace cuda_double {

using Clock = std::chrono::steady_clock;

/// A copy, a fill if it has no source, a call, or else a wait.
struct Work {
  bool is_copy() const { return to != nullptr; }

  char* to = nullptr;
  const char* from = nullptr;
  size_t bytes = 0;
  unsigned char filler = 0;
  CUhostFn function = nullptr;
  void* argument = nullptr;
  /// It waits until this stream, if any, has got so far.
  CUstream after = nullptr;
  uint64_t after_position = 0;
  /// Whether the source is the driver's copy of pageable memory.
  bool owns_source = false;
  Clock::time_point queued_at{};
};

}  // namespace cuda_double

/// Never freed, so that events may outlive it.
struct CUstream_st {
  static constexpr uint64_t kDepth = 1024;

  cuda_double::Work& at(uint64_t position) { return ring[position % kDepth]; }

  CUcontext context = nullptr;
  cuda_double::Work ring[kDepth];
  uint64_t queued = 0;
  uint64_t done = 0;
  /// Whether it and the legacy default stream wait for each other.
  bool is_blocking = false;
  bool is_running = false;
  bool is_destroyed = false;
};

struct CUevent_st {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  uint64_t position = 0;
};

namespace cuda_double {
namespace {

constexpr std::chrono::microseconds kFreshFor{100};
constexpr std::chrono::milliseconds kForgottenAfter{20};

struct Streams {
  std::deque<CUstream_st> all;
  CUstream legacy[kMostDevices] = {};
  uint64_t records = 0;
  std::condition_variable progress;
  std::condition_variable has_work;
  bool is_engine_asleep = false;
  CUstream capturing = nullptr;
  bool is_capture_spoilt = false;
};

// Under any other model, a thread's first call would allocate.
[[gnu::tls_model("initial-exec")]] thread_local CUstream per_thread_streams[kMostDevices];

Streams& TheStreams() {
  static auto& streams = *new Streams;
  return streams;
}

void Finish(CUstream stream) {
  const Work& work = stream->at(stream->done);
  if (work.is_copy()) --Shared().counts.copies_in_flight;
  if (work.owns_source) delete[] work.from;
  ++stream->done;
  stream->is_running = false;
  TheStreams().progress.notify_all();
}

void CallOnAThread(CUstream stream, const Work& work) {
  std::thread([stream, work] {
    work.function(work.argument);
    const Lock lock(Shared().mutex);
    Finish(stream);
  }).detach();
}

void Copy(Lock& lock, const Work& work) {
  if (Shared().faults[kCopiesFail]) Shared().sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
  if (Shared().sticky_error != CUDA_SUCCESS) return;
  // A flush in between would put older bytes back.
  const bool keeps_lock = Shared().faults[kWritesHeld];
  if (!keeps_lock) lock.unlock();
  if (work.from != nullptr) {
    std::memmove(work.to, work.from, work.bytes);
  } else {
    std::memset(work.to, work.filler, work.bytes);
  }
  if (keeps_lock) return ShowToCard(work.to, work.bytes);
  lock.lock();
}

/// Does the work before `position` that was queued by `latest`, as far as that is possible now.
void Advance(Lock& lock, CUstream stream, uint64_t position, Clock::time_point latest) {
  while (stream->done < position && !stream->is_running) {
    const Work work = stream->at(stream->done);
    if (work.queued_at > latest || (work.is_copy() && Shared().faults[kCopiesHang])) return;
    if (work.after != nullptr && work.after->done < work.after_position) {
      Advance(lock, work.after, work.after_position, latest);
      if (work.after->done < work.after_position) return;
      continue;
    }
    stream->is_running = true;
    if (work.function != nullptr) return CallOnAThread(stream, work);
    if (work.is_copy()) Copy(lock, work);
    Finish(stream);
  }
}

CUresult Await(Lock& lock, CUstream stream, uint64_t position) {
  for (;;) {
    Advance(lock, stream, position, Clock::time_point::max());
    if (stream->done >= position) return Shared().sticky_error;
    AwaitChange(lock);
  }
}

/// Does the work that nobody asks after.
void RunEngine() {
  Streams& streams = TheStreams();
  Lock lock(Shared().mutex);
  for (;;) {
    bool is_idle = true;
    // By index, since the lock is given up on the way.
    for (size_t index = 0; index < streams.all.size(); ++index) {
      CUstream stream = &streams.all[index];
      Advance(lock, stream, stream->queued, Clock::now() - kForgottenAfter);
    }
    for (const CUstream_st& stream : streams.all) is_idle = is_idle && stream.done == stream.queued;
    streams.is_engine_asleep = is_idle;
    if (is_idle) {
      streams.has_work.wait(lock);
    } else {
      streams.has_work.wait_for(lock, kForgottenAfter);
    }
  }
}

void StartEngine() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(RunEngine).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

bool IsUsable(CUstream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    Forbid("the default stream");
  }
  return !stream->is_destroyed;
}

CUstream NewStream(bool is_blocking) {
  if (TheStreams().all.empty()) StartEngine();
  CUstream stream = &TheStreams().all.emplace_back();
  stream->context = CurrentContext();
  stream->is_blocking = is_blocking;
  return stream;
}

std::atomic<pid_t> maker_of_per_thread_streams{0};

/// The real driver destroys those streams last, without asking whether their memory came through a fork.
[[gnu::destructor]] void DestroyPerThreadStreams() {
  if (maker_of_per_thread_streams != 0 && maker_of_per_thread_streams != getpid()) std::abort();
}

/// The stream that a handle means, for the calls that may use a default one.
CUstream Resolve(CUstream stream) {
  const bool is_legacy = stream == nullptr || stream == CU_STREAM_LEGACY;
  if (!is_legacy && stream != CU_STREAM_PER_THREAD) return stream;
  CUstream& meant = (is_legacy ? TheStreams().legacy : per_thread_streams)[CurrentContext()->device];
  if (meant != nullptr) return meant;
  if (!is_legacy) maker_of_per_thread_streams = getpid();
  meant = NewStream(!is_legacy);
  return meant;
}

void Append(Lock& lock, CUstream stream, Work work) {
  while (stream->queued - stream->done == CUstream_st::kDepth) Await(lock, stream, stream->done + 1);
  work.queued_at = Clock::now();
  stream->at(stream->queued++) = work;
  if (work.is_copy()) ++Shared().counts.copies_in_flight;
  if (std::exchange(TheStreams().is_engine_asleep, false)) TheStreams().has_work.notify_one();
}

/// A blocking stream waits for what the legacy stream has now, and that for what all of them have.
void FollowOtherStreams(Lock& lock, CUstream stream) {
  CUstream legacy = TheStreams().legacy[stream->context->device];
  // By index, since the lock may be given up on the way.
  for (size_t index = 0; index < TheStreams().all.size(); ++index) {
    CUstream other = &TheStreams().all[index];
    const bool waits = stream == legacy ? other->is_blocking : stream->is_blocking && other == legacy;
    if (!waits || other->context != stream->context || other->done == other->queued) continue;
    Append(lock, stream, {nullptr, nullptr, 0, 0, nullptr, nullptr, other, other->queued});
  }
}

CUresult Enqueue(Lock& lock, CUstream stream, const Work& work) {
  if (!IsUsable(stream)) return CUDA_ERROR_INVALID_HANDLE;
  if (work.is_copy() && Shared().faults[kCopiesRefused]) return CUDA_ERROR_OUT_OF_MEMORY;
  FollowOtherStreams(lock, stream);
  Append(lock, stream, work);
  return CUDA_SUCCESS;
}

char* DeviceBytes(CUdeviceptr address, size_t bytes) {
  const Block* block = BlockOf(address, bytes);
  return block != nullptr && block->kind != Kind::kPinned ? block->alias + (address - block->start) : nullptr;
}

/// `work` writes to `to`. It is waited for only where the block asks for that.
CUresult WriteOnLegacyStream(Lock& lock, CUdeviceptr to, Work work) {
  work.to = DeviceBytes(to, work.bytes);
  if (work.to == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const bool is_synchronous = BlockOf(to)->syncs_memops;
  CUstream legacy = Resolve(CU_STREAM_LEGACY);
  if (const CUresult refusal = Enqueue(lock, legacy, work)) return refusal;
  return is_synchronous ? Await(lock, legacy, legacy->queued) : CUDA_SUCCESS;
}

bool IsGpuThread() {
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof name);
  return std::strcmp(name, "ps-gpu") == 0;
}

/// With pageable memory CUDA may wait for the stream, and need not wait for the copy. This does just that.
CUresult CopyWithHost(Lock& lock, CUstream stream, const void* host, const Work& work) {
  if (work.bytes == 0) return CUDA_SUCCESS;
  if (work.to == nullptr || work.from == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (IsUsable(stream) && stream->is_blocking) Forbid("a copy on a stream that waits for the default one");
  const auto address = reinterpret_cast<CUdeviceptr>(host);
  if (const Block* block = BlockOf(address)) {
    const bool is_on_host = block->kind == Kind::kPinned || block->kind == Kind::kManaged;
    if (!is_on_host || BlockOf(address, work.bytes) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  } else if (IsUsable(stream)) {
    if (const CUresult failure = Await(lock, stream, stream->queued)) return failure;
  }
  return Enqueue(lock, stream, work);
}

}  // namespace

bool SpoilCapture() {
  if (TheStreams().capturing == nullptr) return false;
  return TheStreams().is_capture_spoilt = true;
}

void WakeStreams() { TheStreams().progress.notify_all(); }

void AwaitChange(Lock& lock) { TheStreams().progress.wait(lock); }

bool IsBusy(const char* alias, size_t bytes) {
  for (CUstream_st& stream : TheStreams().all) {
    for (uint64_t position = stream.done; position < stream.queued; ++position) {
      const Work& work = stream.at(position);
      for (const char* end : {static_cast<const char*>(work.to), work.from}) {
        if (end != nullptr && end < alias + bytes && alias < end + work.bytes) return true;
      }
    }
  }
  return false;
}

}  // namespace cuda_double

using namespace cuda_double;

extern "C" {

CUresult cuStreamCreate(CUstream* phStream, unsigned int Flags) {
  ENTER(kContext);
  *phStream = NewStream(Flags != CU_STREAM_NON_BLOCKING);
  ++Shared().counts.allocations;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream) {
  ENTER(kNothing);
  if (!IsUsable(hStream)) return CUDA_ERROR_INVALID_HANDLE;
  hStream->is_destroyed = true;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream) {
  ENTER(kNoCapture);
  return IsUsable(hStream) ? Await(lock, hStream, hStream->queued) : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  ENTER(kContext);
  if (mode != CU_STREAM_CAPTURE_MODE_GLOBAL) Forbid("a capture mode that it does not model");
  hStream = Resolve(hStream);
  if (!IsUsable(hStream) || TheStreams().capturing != nullptr) return CUDA_ERROR_ILLEGAL_STATE;
  TheStreams().capturing = hStream;
  TheStreams().is_capture_spoilt = false;
  return CUDA_SUCCESS;
}

/// Only says whether the capture has survived. There is no graph.
CUresult cuStreamEndCapture(CUstream hStream, CUgraph* phGraph) {
  ENTER(kContext);
  hStream = Resolve(hStream);
  if (!IsUsable(hStream) || TheStreams().capturing != hStream) return CUDA_ERROR_ILLEGAL_STATE;
  TheStreams().capturing = nullptr;
  *phGraph = nullptr;
  return TheStreams().is_capture_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus* captureStatus) {
  ENTER(kContext);
  const bool is_capturing = Resolve(hStream) == TheStreams().capturing;
  *captureStatus = is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void* userData) {
  ENTER(kContext);
  return Enqueue(lock, Resolve(hStream), {nullptr, nullptr, 0, 0, fn, userData});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void* srcHost, size_t ByteCount, CUstream hStream) {
  ENTER(kContext);
  const Work work{DeviceBytes(dstDevice, ByteCount), static_cast<const char*>(srcHost), ByteCount};
  return CopyWithHost(lock, hStream, srcHost, work);
}

CUresult cuMemcpyDtoHAsync(void* dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
  ENTER(kContext);
  const Work work{static_cast<char*>(dstHost), DeviceBytes(srcDevice, ByteCount), ByteCount};
  return CopyWithHost(lock, hStream, dstHost, work);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
  ENTER(kContext);
  if (ByteCount == 0) return CUDA_SUCCESS;
  const Work work{DeviceBytes(dstDevice, ByteCount), DeviceBytes(srcDevice, ByteCount), ByteCount};
  if (work.to == nullptr || work.from == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const bool overlaps = dstDevice < srcDevice + ByteCount && srcDevice < dstDevice + ByteCount;
  if (overlaps && dstDevice != srcDevice) Forbid("a copy between ranges that overlap");
  return Enqueue(lock, hStream, work);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
  ENTER(kContext);
  if (N == 0) return CUDA_SUCCESS;
  char* to = DeviceBytes(dstDevice, N);
  return to != nullptr ? Enqueue(lock, Resolve(hStream), {to, nullptr, N, uc}) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N) {
  ENTER(kContext);
  return WriteOnLegacyStream(lock, dstDevice, {nullptr, nullptr, N, uc});
}

CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount) {
  ENTER(kContext);
  const char* from = DeviceBytes(srcDevice, ByteCount);
  if (from == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return WriteOnLegacyStream(lock, dstDevice, {nullptr, from, ByteCount});
}

/// As for pageable memory: it returns once the driver has a copy of the source.
CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void* srcHost, size_t ByteCount) {
  ENTER(kContext);
  if (DeviceBytes(dstDevice, ByteCount) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  Work work{nullptr, static_cast<char*>(std::memcpy(new char[ByteCount], srcHost, ByteCount)), ByteCount};
  work.owns_source = true;
  return WriteOnLegacyStream(lock, dstDevice, work);
}

CUresult cuEventCreate(CUevent* phEvent, unsigned int /*Flags*/) {
  ENTER(kContext);
  *phEvent = new CUevent_st{CurrentContext()};
  ++Shared().counts.allocations;
  return CUDA_SUCCESS;
}

/// Keeps the object, so that a later use shows.
CUresult cuEventDestroy(CUevent hEvent) {
  ENTER(kNothing);
  if (hEvent == nullptr || hEvent->context == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  *hEvent = {};
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  ENTER(kContext);
  // Not the legacy stream: an event there makes all blocking streams wait for each other.
  if (hStream == CU_STREAM_PER_THREAD) hStream = Resolve(hStream);
  if (hEvent == nullptr || !IsUsable(hStream) || hEvent->context != hStream->context) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  if (hStream == TheStreams().capturing) SpoilCapture();
  FollowOtherStreams(lock, hStream);
  // A device takes a moment for an event even in an idle stream, and may or may not be asked before that.
  if (hStream->is_blocking && ++TheStreams().records % 2 == 0) Append(lock, hStream, {});
  hEvent->stream = hStream;
  hEvent->position = hStream->queued;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent) {
  ENTER(kNoCapture);
  if (hEvent == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  const CUevent_st event = *hEvent;
  if (event.context == nullptr) Forbid("the use of an event that has been destroyed");
  if (Shared().faults[kGpuThreadBlind] && IsGpuThread()) return CUDA_ERROR_NOT_READY;
  if (event.stream != nullptr) Advance(lock, event.stream, event.position, Clock::now() - kFreshFor);
  if (Shared().sticky_error != CUDA_SUCCESS) return Shared().sticky_error;
  return event.stream == nullptr || event.stream->done >= event.position ? CUDA_SUCCESS
                                                                         : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent hEvent) {
  ENTER(kNoCapture);
  if (hEvent == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (hEvent->context == nullptr) Forbid("the use of an event that has been destroyed");
  return hEvent->stream != nullptr ? Await(lock, hEvent->stream, hEvent->position) : Shared().sticky_error;
}
}
