// What the double of CUDA's driver offers beyond CUDA. Tests find these with dlsym, and the real driver has
// none of them.
//
// `CUDA_DOUBLE_DEVICES` is the number of devices, 2 by default. `CUDA_DOUBLE_FAULTS` lists the faults that a
// process starts with, separated by commas:
//   no_init          cuInit fails
//   no_pinned        no host memory can be pinned
//   no_ipc_export    cuIpcGetMemHandle is refused
//   no_ipc_import    cuIpcOpenMemHandle is refused
//   no_dma_buf       devices do not support dma-buf
//   copies_refused   no copy can be queued
//   copies_fail      the next copy fails when its turn comes, and so does all work from then on
//   copies_hang      no copy makes progress
//   gpu_thread_blind no event ever completes for the thread ps-gpu
//   closes_hang      cuIpcCloseMemHandle does not return
//   no_flush         devices neither order a network card's writes nor can flush them
//   writes_held      devices see a network card's writes to peer memory only once those are flushed
//   flushes_lost     cuFlushGPUDirectRDMAWrites does nothing
#ifndef PSLITE_TESTS_GPU_CONTROLS_H_
#define PSLITE_TESTS_GPU_CONTROLS_H_

#include <cstddef>
#include <cstdint>

struct CudaDoubleCounts {
  /// Of device memory, pinned memory, events, streams and IPC mappings, since the process began.
  uint64_t allocations;
  uint64_t pinned_bytes;
  uint64_t open_imports;
  uint64_t copies_in_flight;
  uint64_t closes_in_flight;
};

extern "C" {

void cuda_double_count(CudaDoubleCounts* counts);
void cuda_double_set_fault(const char* name, bool is_on);

/// Whether a copy that this process has queued is yet to read or write any of this device memory.
bool cuda_double_is_busy(const void* address, size_t bytes);

/// Whether the block of this address has ever been exported, or given to a network card.
bool cuda_double_was_shared(const void* address);

/// Where a network card finds this device memory, as peer memory. Null for any other, and for memory without
/// `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS`.
void* cuda_double_peer_memory(const void* address, size_t bytes);
}

#endif  // PSLITE_TESTS_GPU_CONTROLS_H_
