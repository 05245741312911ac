// A job in one C process whose values are in GPU memory, on the port given as the argument. Prints what it
// sees.
#include <cuda.h>

#include "c_job.h"

enum { kValues = 100000, kBytes = kValues * sizeof(int) };

static void cuda(CUresult result) {
  if (result != CUDA_SUCCESS) exit(2);
}

static void* allocate(void) {
  CUdeviceptr address = 0;
  cuda(cuMemAlloc(&address, kBytes));
  return (void*)address;  // NOLINT(performance-no-int-to-ptr): CUDA's addresses are integers.
}

// Answers with the values, from where they are. Without a function to release them, the call copies them.
static void echo(void* server, const pslite_received* received) {
  const pslite_memory memory = received->message.memory;
  printf("received on GPU: %d, device %d\n", memory.on_gpu, memory.device);
  must(pslite_respond(server, &received->message, NULL, NULL));
  pslite_free(received->block);
}

static void show_path(void* node, const pslite_gpu_path* path) {
  printf("%s: %s, %llu bytes: %s\n", (const char*)node, path->path, (unsigned long long)path->bytes,
         path->reason);
}

int main(int argc, char** argv) {
  static int values[kValues];
  const pslite_memory on_gpu = {.on_gpu = true, .device = 1};
  const uint64_t key = 3;
  CUcontext context = NULL;
  CUstream stream = NULL;
  cuda(cuInit(0));
  cuda(cuDevicePrimaryCtxRetain(&context, on_gpu.device));
  cuda(cuCtxPushCurrent(context));
  cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  void* const pushed = allocate();
  void* const pulled = allocate();
  values[kValues - 1] = 21;
  cuda(cuMemcpyHtoDAsync((CUdeviceptr)pushed, values, kBytes, stream));
  cuda(cuStreamSynchronize(stream));
  printf("devices: %d %d\n", pslite_gpu_of(pushed), pslite_gpu_of(values));

  Job job;
  start_job(&job, argv[argc - 1], echo);
  must(pslite_customer_receive_into(job.server, 9, key, allocate(), kBytes, on_gpu, NULL, NULL));
  int32_t timestamp = 0;
  pslite_request request = {.push = true, .pull = true, .value_bytes = sizeof(int), .vals_memory = on_gpu};
  request.pairs =
      (pslite_pairs){.keys = &key, .key_count = 1, .vals = pushed, .val_bytes = kBytes, .memory = on_gpu};
  request.vals = (pslite_output){.data = pulled, .count = kValues};
  must(pslite_submit(job.worker, &request, &timestamp));
  must(pslite_wait(job.worker, timestamp));
  values[kValues - 1] = 0;
  cuda(cuMemcpyDtoHAsync(values, (CUdeviceptr)pulled, kBytes, stream));
  cuda(cuStreamSynchronize(stream));
  printf("pulled %d\n", values[kValues - 1]);
  must(pslite_node_gpu_paths(job.members[1].node, show_path, "server"));

  request.vals_memory.device = 2;
  show("a wrong device", pslite_submit(job.worker, &request, NULL));
  end_job(&job);
  return 0;
}
