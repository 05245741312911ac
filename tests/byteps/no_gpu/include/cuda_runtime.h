// Stands in for CUDA, which BytePS's worker calls even for tensors in host memory. The "device" is the host,
// and every call has finished when it returns.
#ifndef PSLITE_TESTS_CUDA_RUNTIME_H_
#define PSLITE_TESTS_CUDA_RUNTIME_H_

#include <cstring>

using cudaStream_t = void*;
using cudaEvent_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorCudartUnloading };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum { cudaEventBlockingSync, cudaEventDisableTiming, cudaStreamNonBlocking };
enum { cudaHostRegisterDefault, cudaHostRegisterMapped };

inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned /*flags*/) {
  *device = host;
  return cudaSuccess;
}

#define cudaMemcpyAsync(to, from, bytes, kind, stream) cudaMemcpy(to, from, bytes, kind)
#define cudaGetErrorString(error) "no GPU"

#define cudaDeviceGetStreamPriorityRange(...) cudaSuccess
#define cudaEventCreateWithFlags(event, flags) (*(event) = nullptr, cudaSuccess)
#define cudaEventDestroy(...) cudaSuccess
#define cudaEventRecord(...) cudaSuccess
#define cudaEventSynchronize(...) cudaSuccess
#define cudaHostRegister(...) cudaSuccess
#define cudaHostUnregister(...) cudaSuccess
#define cudaSetDevice(...) cudaSuccess
#define cudaStreamCreateWithFlags(...) cudaSuccess
#define cudaStreamCreateWithPriority(...) cudaSuccess
#define cudaStreamDestroy(...) cudaSuccess
#define cudaStreamSynchronize(...) cudaSuccess

#endif  // PSLITE_TESTS_CUDA_RUNTIME_H_
