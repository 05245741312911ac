// Device memory in other hands: another process's by IPC, and a network card's. Both hold on to pages, not
// addresses, so they go on seeing the old bytes after the owner has freed them.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <type_traits>

#include "state.h"

namespace cuda_double {
namespace {

// Padding would make two handles of one block differ.
static_assert(sizeof(Export) <= sizeof(CUipcMemHandle) && std::has_unique_object_representations_v<Export>);

ino_t InodeOf(int file) {
  struct stat status {};
  return fstat(file, &status) == 0 ? status.st_ino : 0;
}

std::string PathOf(const std::string& process, int file) {
  return "/proc/" + process + "/fd/" + std::to_string(file);
}

/// Opens the exporter's file, unless that has been freed and its number reused.
int OpenExport(const Export& origin) {
  const std::string path = PathOf(std::to_string(origin.process), origin.file);
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || status.st_ino != origin.inode) return -1;
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (InodeOf(file) == origin.inode) return file;
  close(file);
  return -1;
}

bool Overlap(const Export& one, const Export& other) {
  return one.process == other.process && one.start < other.start + other.size &&
         other.start < one.start + one.size;
}

/// The block of this process's own device memory whose pages hold all of these bytes, if any.
Block* ShareableBlockOf(CUdeviceptr address, size_t bytes) {
  for (auto& [start, block] : Shared().blocks) {
    const bool holds =
        address >= block.first_page() && address + bytes <= block.first_page() + block.page_bytes();
    if (holds && block.kind == Kind::kDevice) return &block;
  }
  return nullptr;
}

char* PagesOf(const Block& block) { return block.alias - block.start % kPage; }

}  // namespace

void ShowToCard(const char* alias, size_t bytes) {
  for (const auto& [start, block] : Shared().blocks) {
    if (block.card_pages == nullptr || alias < block.alias || alias >= block.alias + block.size) continue;
    std::memcpy(block.card_pages + (alias - PagesOf(block)), alias, bytes);
  }
}

}  // namespace cuda_double

using namespace cuda_double;

extern "C" {

CUresult cuIpcGetMemHandle(CUipcMemHandle* pHandle, CUdeviceptr dptr) {
  ENTER(kContext);
  if (Shared().faults[kNoIpcExport]) return CUDA_ERROR_NOT_SUPPORTED;
  Block* block = BlockOf(dptr);
  if (block == nullptr || block->kind != Kind::kDevice || block->start != dptr)
    return CUDA_ERROR_INVALID_VALUE;
  block->was_shared = true;
  const Export origin{getpid(), block->file, InodeOf(block->file), block->device, block->start, block->size};
  *pHandle = {};
  std::memcpy(pHandle->reserved, &origin, sizeof origin);
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* pdptr, CUipcMemHandle handle, unsigned int Flags) {
  ENTER(kContext | kNoCapture);
  if (Flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
  if (Shared().faults[kNoIpcImport]) return CUDA_ERROR_MAP_FAILED;
  Export origin{};
  std::memcpy(&origin, handle.reserved, sizeof origin);
  if (origin.process == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
  for (auto& [start, block] : Shared().blocks) {
    if (block.kind != Kind::kImported || block.context != CurrentContext()) continue;
    if (!Overlap(block.origin, origin)) continue;
    if (block.origin.inode != origin.inode) return CUDA_ERROR_ALREADY_MAPPED;
    ++block.references;
    *pdptr = start;
    return CUDA_SUCCESS;
  }
  const int file = OpenExport(origin);
  if (file == -1) return CUDA_ERROR_INVALID_HANDLE;
  Block* block = MapBlock(Kind::kImported, file, origin.start % kPage, origin.size);
  close(file);
  if (block == nullptr) return CUDA_ERROR_MAP_FAILED;
  block->origin = origin;
  block->device = origin.device;
  ++Shared().counts.open_imports;
  *pdptr = block->start;
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr) {
  ENTER(kContext | kNoCapture);
  ++Shared().counts.closes_in_flight;
  while (Shared().faults[kClosesHang]) AwaitChange(lock);
  --Shared().counts.closes_in_flight;
  Block* block = BlockOf(dptr);
  if (block == nullptr || block->kind != Kind::kImported || block->start != dptr)
    return CUDA_ERROR_INVALID_VALUE;
  if (block->context != CurrentContext()) return CUDA_ERROR_INVALID_CONTEXT;
  if (--block->references > 0) return CUDA_SUCCESS;
  UnmapBlock(*block);
  --Shared().counts.open_imports;
  return CUDA_SUCCESS;
}

/// In place of a dma-buf it gives the block's file, positioned where the range starts.
CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr dptr, size_t size,
                                       CUmemRangeHandleType handleType, unsigned long long flags) {
  ENTER(kContext);
  if (Shared().faults[kNoDmaBuf]) return CUDA_ERROR_NOT_SUPPORTED;
  Block* block = ShareableBlockOf(dptr, size);
  if (block == nullptr || dptr % kPage != 0 || size % kPage != 0 || size == 0)
    return CUDA_ERROR_INVALID_VALUE;
  if (handleType != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  const int file = open(PathOf("self", block->file).c_str(), O_RDWR | O_CLOEXEC);
  if (file == -1) return CUDA_ERROR_OUT_OF_MEMORY;
  block->was_shared = true;
  lseek(file, dptr - block->first_page(), SEEK_SET);
  *static_cast<int*>(handle) = file;
  return CUDA_SUCCESS;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget /*target*/,
                                    CUflushGPUDirectRDMAWritesScope /*scope*/) {
  ENTER(kContext);
  if (Shared().faults[kNoFlush]) return CUDA_ERROR_NOT_SUPPORTED;
  if (Shared().faults[kFlushesLost]) return CUDA_SUCCESS;
  for (const auto& [start, block] : Shared().blocks) {
    if (block.card_pages == nullptr || block.context != CurrentContext()) continue;
    std::memcpy(PagesOf(block), block.card_pages, block.page_bytes());
  }
  return CUDA_SUCCESS;
}

bool cuda_double_was_shared(const void* address) {
  const Lock lock(Shared().mutex);
  const Block* block = BlockOf(reinterpret_cast<CUdeviceptr>(address));
  return block != nullptr && block->was_shared;
}

void* cuda_double_peer_memory(const void* address, size_t bytes) {
  const Lock lock(Shared().mutex);
  const auto start = reinterpret_cast<CUdeviceptr>(address);
  Block* block = ShareableBlockOf(start, bytes);
  if (block == nullptr || !block->syncs_memops) return nullptr;
  block->was_shared = true;
  if (Shared().faults[kWritesHeld] && block->card_pages == nullptr) {
    void* pages =
        mmap(nullptr, block->page_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return nullptr;
    block->card_pages = static_cast<char*>(std::memcpy(pages, PagesOf(*block), block->page_bytes()));
  }
  return (block->card_pages != nullptr ? block->card_pages : PagesOf(*block)) + (start - block->first_page());
}
}
