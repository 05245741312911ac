// Allocations. Device addresses lie in a range that cannot be touched, and their bytes are mapped elsewhere.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "state.h"

namespace cuda_double {
namespace {

constexpr size_t kAddressSpace = size_t{64} << 30;
/// Blocks below this size share pages on a real device, and so do not start at one.
constexpr size_t kSmallBlock = 1 << 20;
constexpr size_t kSmallBlockOffset = 512;

void* PointerTo(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUdeviceptr Reserve(CUdeviceptr at, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at != 0 ? MAP_FIXED : 0);
  void* start = mmap(PointerTo(at), bytes, PROT_NONE, flags, -1, 0);
  if (start == MAP_FAILED) Forbid("running without room for its addresses");
  return reinterpret_cast<CUdeviceptr>(start);
}

CUdeviceptr LowestFreePages(size_t bytes) {
  static const CUdeviceptr first = Reserve(0, kAddressSpace);
  CUdeviceptr free = first;
  for (const auto& [start, block] : Shared().blocks) {
    if (block.kind == Kind::kPinned) continue;
    if (block.first_page() - free >= bytes) break;
    free = block.first_page() + block.page_bytes();
  }
  return first + kAddressSpace - free >= bytes ? free : 0;
}

Block* Add(Block block) {
  block.context = CurrentContext();
  block.device = block.context->device;
  block.id = ++Shared().counts.allocations;
  return &(Shared().blocks[block.start] = block);
}

CUresult Allocate(Kind kind, CUdeviceptr* start, size_t size) {
  ENTER(kContext | kNoCapture);
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  const size_t offset = size < kSmallBlock ? kSmallBlockOffset : 0;
  const int file = memfd_create("cuda-double", MFD_CLOEXEC);
  const bool has_pages = size < kAddressSpace && ftruncate(file, offset + size + kPage) == 0;
  Block* block = has_pages ? MapBlock(kind, file, offset, size) : nullptr;
  if (block == nullptr) {
    close(file);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  block->file = file;
  *start = block->start;
  return CUDA_SUCCESS;
}

template <typename Value>
void Put(void* place, Value value) {
  std::memcpy(place, &value, sizeof value);
}

void PutAttribute(CUpointer_attribute attribute, const Block& block, void* place) {
  const bool is_known = block.size > 0;
  const CUmemorytype type = block.kind == Kind::kPinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return Put<void*>(place, block.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return Put<unsigned>(place, is_known ? type : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return Put<int>(place, is_known ? block.device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return Put(place, block.id);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return Put(place, block.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return Put(place, block.size);
    // cuda.h does not say how wide a boolean is. One byte shows a caller that has not cleared the others.
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return Put(place, block.kind == Kind::kManaged);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return Put(place, is_known && block.kind == Kind::kDevice);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return Put(place, block.syncs_memops);
    default:
      Forbid("a pointer attribute that it does not model");
  }
}

}  // namespace

Block* BlockOf(CUdeviceptr address, size_t bytes) {
  auto after = Shared().blocks.upper_bound(address);
  if (after == Shared().blocks.begin()) return nullptr;
  Block& block = (--after)->second;
  const size_t offset = address - block.start;
  const size_t mapped = block.size - block.unmapped;
  return offset < mapped && bytes <= mapped - offset ? &block : nullptr;
}

Block* MapBlock(Kind kind, int file, size_t offset, size_t size) {
  Block block{kind, offset, size};
  const size_t bytes = block.page_bytes();
  const CUdeviceptr pages = LowestFreePages(bytes);
  if (pages == 0) return nullptr;
  // The host may touch managed memory.
  void* place = kind == Kind::kManaged ? PointerTo(pages) : nullptr;
  const int flags = MAP_SHARED | (place != nullptr ? MAP_FIXED : 0);
  void* alias = mmap(place, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  if (alias == MAP_FAILED) return nullptr;
  block.start += pages;
  block.alias = static_cast<char*>(alias) + offset;
  return Add(block);
}

void UnmapBlock(const Block& block) {
  if (IsBusy(block.alias, block.size)) Forbid("freeing or closing memory that a copy has yet to use");
  if (block.kind == Kind::kManaged) {
    Reserve(block.first_page(), block.page_bytes());
  } else {
    munmap(block.alias - block.start % kPage, block.page_bytes());
  }
  if (block.card_pages != nullptr) munmap(block.card_pages, block.page_bytes());
  if (block.file != -1) close(block.file);
  Shared().blocks.erase(CUdeviceptr{block.start});
}

}  // namespace cuda_double

using namespace cuda_double;

extern "C" {

CUresult cuMemAlloc(CUdeviceptr* dptr, size_t bytesize) { return Allocate(Kind::kDevice, dptr, bytesize); }

CUresult cuMemAllocManaged(CUdeviceptr* dptr, size_t bytesize, unsigned int flags) {
  return flags == CU_MEM_ATTACH_GLOBAL ? Allocate(Kind::kManaged, dptr, bytesize) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocAsync(CUdeviceptr* dptr, size_t bytesize, CUstream /*hStream*/) {
  return Allocate(Kind::kMapped, dptr, bytesize);
}

// Of virtual memory management, only what grows a range from its start, as PyTorch's expandable segments do.

CUresult cuMemAddressReserve(CUdeviceptr* ptr, size_t size, size_t /*alignment*/, CUdeviceptr /*addr*/,
                             unsigned long long /*flags*/) {
  if (const CUresult refusal = Allocate(Kind::kMapped, ptr, size)) return refusal;
  const Lock lock(Shared().mutex);
  BlockOf(*ptr)->unmapped = size;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* prop,
                     unsigned long long /*flags*/) {
  *handle = size;
  const bool is_on_device =
      prop->type == CU_MEM_ALLOCATION_TYPE_PINNED && prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  return is_on_device ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemMap(CUdeviceptr /*ptr*/, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long /*flags*/) {
  return size == handle && offset == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc* desc, size_t count) {
  ENTER(kNothing);
  if (count != 1 || desc->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) return CUDA_ERROR_INVALID_VALUE;
  for (auto& [start, block] : Shared().blocks) {
    if (size > block.unmapped || ptr != start + block.size - block.unmapped) continue;
    block.unmapped -= size;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFree(CUdeviceptr dptr) {
  ENTER(kContext | kNoCapture);
  const Block* block = BlockOf(dptr);
  if (block == nullptr || block->start != dptr || block->file == -1) return CUDA_ERROR_INVALID_VALUE;
  UnmapBlock(*block);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** pp, size_t bytesize, unsigned int Flags) {
  ENTER(kContext | kNoCapture);
  if (Flags != CU_MEMHOSTALLOC_PORTABLE) Forbid("pinned memory that is not simply portable");
  if (Shared().faults[kNoPinned]) return CUDA_ERROR_OUT_OF_MEMORY;
  void* pages = mmap(nullptr, bytesize, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  Add({Kind::kPinned, reinterpret_cast<CUdeviceptr>(pages), bytesize})->alias = static_cast<char*>(pages);
  Shared().counts.pinned_bytes += bytesize;
  *pp = pages;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* p) {
  ENTER(kContext | kNoCapture);
  const Block* block = BlockOf(reinterpret_cast<CUdeviceptr>(p));
  if (block == nullptr || block->kind != Kind::kPinned || block->alias != p) return CUDA_ERROR_INVALID_VALUE;
  Shared().counts.pinned_bytes -= block->size;
  UnmapBlock(*block);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr* pbase, size_t* psize, CUdeviceptr dptr) {
  ENTER(kContext);
  const Block* block = BlockOf(dptr);
  if (block == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (pbase != nullptr) *pbase = block->start;
  if (psize != nullptr) *psize = block->size;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr ptr) {
  ENTER(kNothing);
  const Block* block = BlockOf(ptr);
  for (unsigned index = 0; index < numAttributes; ++index) {
    PutAttribute(attributes[index], block != nullptr ? *block : Block(), data[index]);
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr ptr) {
  ENTER(kNothing);
  Block* block = BlockOf(ptr);
  if (block == nullptr || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) return CUDA_ERROR_INVALID_VALUE;
  block->syncs_memops = *static_cast<const unsigned*>(value) != 0;
  return CUDA_SUCCESS;
}

bool cuda_double_is_busy(const void* address, size_t bytes) {
  const Lock lock(Shared().mutex);
  const auto start = reinterpret_cast<CUdeviceptr>(address);
  const Block* block = BlockOf(start, bytes);
  return block != nullptr && IsBusy(block->alias + (start - block->start), bytes);
}
}
