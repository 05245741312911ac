// Checks what driver.h declares by hand against cuda.h.
#include <cstddef>
#include <type_traits>

#include "state.h"

// After cuda.h, so that a name which that maps to a newer version shows as a difference.
#include "../driver.h"

namespace cuda_double {
namespace {

/// How driver.h spells a type of cuda.h: enumerations are `int`.
template <typename Type, typename = void>
struct Plain {
  using type = Type;
};
template <typename Type>
struct Plain<Type, std::enable_if_t<std::is_enum_v<Type> && sizeof(Type) == sizeof(int)>> {
  using type = int;
};
template <typename Type>
struct Plain<Type*> {
  using type = typename Plain<Type>::type*;
};
template <typename Result, typename... Arguments>
struct Plain<Result(Arguments...)> {
  using type = typename Plain<Result>::type(typename Plain<Arguments>::type...);
};

#define SPELLING(name) #name
#define CHECK_DECLARATION(name, ...)                                                   \
  static_assert(std::is_same_v<Plain<decltype(name)>::type, int(__VA_ARGS__)>, #name); \
  static_assert(sizeof(SPELLING(name)) == sizeof(#name), #name " has a newer version");

using namespace gpu;
GPU_DRIVER_FUNCTIONS(CHECK_DECLARATION)

static_assert(kDeinitialized == CUDA_ERROR_DEINITIALIZED);
static_assert(kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kNonBlockingStream == CU_STREAM_NON_BLOCKING);
static_assert(kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);
static_assert(kPortableHostMemory == CU_MEMHOSTALLOC_PORTABLE);
static_assert(kAttachGlobal == CU_MEM_ATTACH_GLOBAL);
static_assert(kGlobalCapture == CU_STREAM_CAPTURE_MODE_GLOBAL);
static_assert(kThreadLocalCapture == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(kPinnedAllocation == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(kDeviceLocation == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(kReadAndWrite == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(sizeof(AllocationProperties) == sizeof(CUmemAllocationProp));
static_assert(offsetof(AllocationProperties, device) == offsetof(CUmemAllocationProp, location.id));
static_assert(sizeof(Access) == sizeof(CUmemAccessDesc));
static_assert(offsetof(Access, flags) == offsetof(CUmemAccessDesc, flags));

}  // namespace
}  // namespace cuda_double
