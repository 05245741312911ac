// Preloaded into a node, this lets the real libibverbs register the memory of the CUDA double, as a dma-buf
// or as peer memory. It registers the host's pages behind that, under the device's addresses, and says so.
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "../../gpu/controls.h"
#include "next.h"

namespace {

decltype(&ibv_reg_mr_iova2) register_at = nullptr;
decltype(&ibv_create_qp) real_create = nullptr;

void* Find(void* library, const char* name) { return Next<decltype(&dlsym)>("dlsym")(library, name); }

/// Only in a node, since the doctor must leave its standard error empty.
void Say(const char* means) {
  if (std::getenv("DMLC_ROLE") != nullptr) std::fprintf(stderr, "gpu_verbs: %s\n", means);
}

ibv_mr* RegisterDmaBuf(ibv_pd* domain, uint64_t offset, size_t length, uint64_t address, int file,
                       int access) {
  const size_t start = lseek(file, 0, SEEK_CUR);
  void* pages = mmap(nullptr, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, file, start);
  if (pages == MAP_FAILED) return nullptr;
  ibv_mr* region = register_at(domain, static_cast<char*>(pages) + offset, length, address, access);
  const int error = errno;
  // The registration keeps the pages.
  munmap(pages, offset + length);
  if (region != nullptr) Say("a dma-buf");
  errno = error;
  return region;
}

ibv_mr* RegisterAnyMemory(ibv_pd* domain, void* start, size_t length, uint64_t address, unsigned access) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* find_pages = driver != nullptr ? Find(driver, "cuda_double_peer_memory") : nullptr;
  void* pages = find_pages != nullptr
                    ? reinterpret_cast<decltype(&cuda_double_peer_memory)>(find_pages)(start, length)
                    : nullptr;
  if (pages == nullptr) return register_at(domain, start, length, address, access);
  Say("peer memory");
  return register_at(domain, pages, length, address, access);
}

/// With such a queue pair, mlx5 has the host copy a short read to its place, which faults on a GPU.
ibv_qp* CreateUnlessAllIsSignalled(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  errno = EINVAL;
  return wanted->sq_sig_all == 0 ? real_create(domain, wanted) : nullptr;
}

}  // namespace

extern "C" void* dlsym(void* handle, const char* name) noexcept {
  void* found = Find(handle, name);
  if (std::strcmp(name, "ibv_reg_dmabuf_mr") == 0) return reinterpret_cast<void*>(RegisterDmaBuf);
  if (std::strcmp(name, "ibv_create_qp") == 0) {
    real_create = reinterpret_cast<decltype(real_create)>(found);
    return reinterpret_cast<void*>(CreateUnlessAllIsSignalled);
  }
  if (std::strcmp(name, "ibv_reg_mr_iova2") != 0) return found;
  register_at = reinterpret_cast<decltype(register_at)>(found);
  return reinterpret_cast<void*>(RegisterAnyMemory);
}
