// A double of CUDA's driver, written from cuda.h. It is as awkward as that allows: the host cannot touch
// device memory, copies happen late, and freed addresses are soon given out again.
//
// What CUDA allows but a guest in another program's process must not do ends the process with status 72.
#ifndef PSLITE_TESTS_GPU_DOUBLE_STATE_H_
#define PSLITE_TESTS_GPU_DOUBLE_STATE_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <mutex>

#pragma GCC visibility push(default)
#include <cuda.h>

#include "../controls.h"
#pragma GCC visibility pop

struct CUctx_st {
  CUdevice device = 0;
  bool is_primary = true;
};

namespace cuda_double {

constexpr size_t kPage = 4096;
constexpr int kMostDevices = 16;

enum Fault {
  kNoInit,
  kNoPinned,
  kNoIpcExport,
  kNoIpcImport,
  kNoDmaBuf,
  kCopiesRefused,
  kCopiesFail,
  kCopiesHang,
  kGpuThreadBlind,
  kClosesHang,
  kNoFlush,
  kWritesHeld,
  kFlushesLost,
  kFaults
};

/// `kMapped` is from a stream's pool, or a range of addresses that is given pages piece by piece.
enum class Kind { kDevice, kManaged, kMapped, kImported, kPinned };

/// All that another process knows of a block. It is the content of an IPC handle.
struct Export {
  pid_t process;
  int file;
  ino_t inode;
  int64_t device;
  CUdeviceptr start;
  size_t size;
};

struct Block {
  Kind kind = Kind::kDevice;
  CUdeviceptr start = 0;
  size_t size = 0;
  CUcontext context = nullptr;
  CUdevice device = 0;
  unsigned long long id = 0;
  /// Where the bytes of `start` really are.
  char* alias = nullptr;
  /// Of device memory: the file that holds its pages.
  int file = -1;
  bool syncs_memops = false;
  bool was_shared = false;
  /// The bytes at its end that have addresses, and no pages yet.
  size_t unmapped = 0;
  /// With `writes_held`: the pages that a network card has in place of its own.
  char* card_pages = nullptr;
  /// Of imported memory.
  Export origin{};
  int references = 1;

  CUdeviceptr first_page() const { return start / kPage * kPage; }
  size_t page_bytes() const { return (start + size + kPage - 1) / kPage * kPage - first_page(); }
};

/// One lock guards it all. It is never destroyed, since calls come until the process has gone.
struct State {
  std::mutex mutex;
  int devices = 0;
  bool faults[kFaults] = {};
  /// What every call returns once a copy has failed.
  CUresult sticky_error = CUDA_SUCCESS;
  std::map<CUdeviceptr, Block> blocks;
  CudaDoubleCounts counts{};
};

using Lock = std::unique_lock<std::mutex>;

State& Shared();
[[noreturn]] void Forbid(const char* deed);

/// What a call depends on, beyond `cuInit`.
enum Needs { kNothing = 0, kContext = 1, kNoCapture = 2 };

/// Takes the lock for a call, unless that must fail.
CUresult Enter(int needs, Lock* lock);
#define ENTER(needs) \
  Lock lock;         \
  if (const CUresult refusal = Enter(needs, &lock)) return refusal

// The rest need the lock.

CUcontext CurrentContext();
/// Whether a graph is being captured, which a call that is unsafe meanwhile has now spoilt.
bool SpoilCapture();
void WakeStreams();
/// Gives the lock up until work has been done, or a fault has been switched.
void AwaitChange(Lock& lock);
/// Lets a network card see what the device has written to these bytes of an alias.
void ShowToCard(const char* alias, size_t bytes);
bool IsBusy(const char* alias, size_t bytes);

/// The block that holds all of these bytes, if any.
Block* BlockOf(CUdeviceptr address, size_t bytes = 1);
/// Gives `file` the lowest free device addresses, from `offset` into a page on. Null if there are none.
Block* MapBlock(Kind kind, int file, size_t offset, size_t size);
void UnmapBlock(const Block& block);

}  // namespace cuda_double

#endif  // PSLITE_TESTS_GPU_DOUBLE_STATE_H_
