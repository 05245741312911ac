#include "gpu_data.h"

namespace conformance {

CudaDoubleCounts DoubleCounts() {
  CudaDoubleCounts counts{};
  DOUBLE(count)(&counts);
  return counts;
}

void ExpectNoCopyToUse(const Bytes& bytes) {
  static const auto is_busy = DOUBLE(is_busy);
  EXPECT(is_busy == nullptr || !is_busy(bytes.data(), bytes.size()));
}

void Overwrite(const Bytes& bytes, const Bytes& content) {
  EXPECT_EQ(bytes.size(), content.size());
  if (IsOnGpu(bytes)) return gpu::Upload(bytes, content.data(), content.size());
  std::copy(content.begin(), content.end(), bytes.data());
}

Bytes OnHost(const Bytes& bytes) {
  if (!IsOnGpu(bytes)) return Concatenated({bytes});
  Bytes content(bytes.size());
  gpu::Download(content.data(), bytes, bytes.size());
  return content;
}

Bytes OnGpu(const Bytes& content, int device) {
  Bytes copy = gpu::Allocate(device, content.size());
  Overwrite(copy, content);
  return copy;
}

Bytes CachingAllocator::Allocate(size_t size, const Bytes& companion) {
  // Never destroyed, since arrays may be released while the process exits.
  static auto& self = *new CachingAllocator;
  const Bytes piece = self.Take(size + kMisalignment);
  Bytes array;
  const auto release = [piece, size, companion](char*) { self.GiveBack(piece, size + kMisalignment); };
  array.reset(piece.data() + kMisalignment, size, release, ps::GPU, 0);
  return array;
}

Bytes CachingAllocator::Take(size_t size) {
  size_t rounded = kSmallestPiece;
  while (rounded < size) rounded *= 2;
  const std::lock_guard<std::mutex> lock(mutex_);
  std::vector<Bytes>& idle = idle_[rounded];
  if (idle.empty()) {
    const Bytes block = gpu::Allocate(0, std::max(rounded, kSmallestBlock));
    for (size_t start = 0; start < block.size(); start += rounded) {
      idle.push_back(block.segment(start, start + rounded));
    }
  }
  Bytes piece = idle.back();
  idle.pop_back();
  return piece;
}

void CachingAllocator::GiveBack(const Bytes& piece, size_t used) {
  ExpectNoCopyToUse(piece);
  gpu::detail::FreeOn(0, [&] {
    const gpu::OnDevice current(0);
    GPU_CALL(cuMemsetD8Async, gpu::AddressOf(piece.data()), '?', used, current.stream());
    GPU_CALL(cuStreamSynchronize, current.stream());
  });
  const std::lock_guard<std::mutex> lock(mutex_);
  idle_[piece.size()].push_back(piece);
}

}  // namespace conformance
