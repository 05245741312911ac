// Has BytePS's TensorFlow plugin report the host as GPU 0. BytePS sums a tensor of the host in place, while
// that plugin returns another tensor, which nothing then writes to.
#ifndef PSLITE_TESTS_HOST_AS_GPU_H_
#define PSLITE_TESTS_HOST_AS_GPU_H_

#undef CPU_DEVICE_ID
#define CPU_DEVICE_ID 0

#endif  // PSLITE_TESTS_HOST_AS_GPU_H_
