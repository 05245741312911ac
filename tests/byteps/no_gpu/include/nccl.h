// Stands in for NCCL. BytePS sets it up in any case, but calls a collective only with several devices in a
// worker.
#ifndef PSLITE_TESTS_NCCL_H_
#define PSLITE_TESTS_NCCL_H_

#include <cstdint>

using ncclComm_t = void*;
using ncclUniqueId = int64_t;
enum ncclResult_t { ncclSuccess, ncclInvalidUsage };
enum ncclDataType_t { ncclInt8, ncclUint8, ncclInt32, ncclUint64, ncclFloat16, ncclFloat32, ncclFloat64 };

#define ncclGetErrorString(error) "the stand-in for NCCL has no collectives: set BYTEPS_LOCAL_SIZE=1"

#define ncclCommInitRank(...) ncclSuccess
#define ncclGetUniqueId(...) ncclSuccess
#define ncclGroupEnd() ncclSuccess
#define ncclGroupStart() ncclSuccess

#define ncclAllGather(...) ncclInvalidUsage
#define ncclBroadcast(...) ncclInvalidUsage
#define ncclReduce(...) ncclInvalidUsage
#define ncclReduceScatter(...) ncclInvalidUsage

#endif  // PSLITE_TESTS_NCCL_H_
