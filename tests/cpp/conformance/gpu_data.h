// Values in GPU memory, on the real driver or on its double.
#ifndef TESTS_CONFORMANCE_GPU_DATA_H_
#define TESTS_CONFORMANCE_GPU_DATA_H_

#include <map>
#include <mutex>
#include <vector>

#include "../gpu/controls.h"
#include "../gpu/driver.h"
#include "data.h"

/// A function of controls.h. It is null on the real driver.
#define DOUBLE(name) \
  reinterpret_cast<decltype(&cuda_double_##name)>(dlsym(::gpu::Api().library, "cuda_double_" #name))

namespace conformance {

inline bool IsOnGpu(const Bytes& bytes) { return bytes.src_device_type_ == ps::GPU; }

CudaDoubleCounts DoubleCounts();

/// Only the double can tell.
void ExpectNoCopyToUse(const Bytes& bytes);

/// Works on either kind of memory.
void Overwrite(const Bytes& bytes, const Bytes& content);

/// A copy in host memory, of either kind.
Bytes OnHost(const Bytes& bytes);

/// A copy in a block of its own.
Bytes OnGpu(const Bytes& content, int device = 0);

/// Like PyTorch's, it cuts arrays from larger blocks, and gives a released one out again at once.
class CachingAllocator {
 public:
  /// `companion` is kept for as long as the array. After that the array is overwritten, so that a late read
  /// shows.
  static Bytes Allocate(size_t size, const Bytes& companion = {});

 private:
  static constexpr size_t kMisalignment = 3;
  static constexpr size_t kSmallestPiece = 512;
  static constexpr size_t kSmallestBlock = 4 << 20;

  Bytes Take(size_t size);

  void GiveBack(const Bytes& piece, size_t used);

  std::mutex mutex_;
  std::map<size_t, std::vector<Bytes>> idle_;
};

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_GPU_DATA_H_
