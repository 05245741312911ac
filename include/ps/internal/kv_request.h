// What a worker keeps for a request, in pooled blocks: its inputs until they have been delivered, and its
// outputs and its callback until it has finished.
#ifndef PS_INTERNAL_KV_REQUEST_H_
#define PS_INTERNAL_KV_REQUEST_H_

#include <exception>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "ps/internal/kv_pairs.h"
#include "ps/internal/runtime.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

template <typename Done>
using IfCallable = decltype(std::declval<typename std::decay<Done>::type&>()(), 0);

template <typename Done>
bool IsSet(const Done& /*done*/) {
  return true;
}
template <typename Result>
bool IsSet(const std::function<Result()>& done) {
  return done != nullptr;
}
template <typename Result>
bool IsSet(Result (*done)()) {
  return done != nullptr;
}

/// An array's storage, so that it outlives the array object. A vector's cannot be shared.
template <typename V>
SArray<V> StorageOf(const SArray<V>* array) {
  return array != nullptr ? *array : SArray<V>();
}
template <typename V>
SArray<V> StorageOf(std::vector<V>* vector) {
  return vector != nullptr ? SArray<V>(vector->data(), vector->size()) : SArray<V>();
}

/// What keeps an array's storage alive. A vector has nothing that could be shared.
template <typename V>
std::shared_ptr<V> OwnerOf(const SArray<V>* array) {
  return array != nullptr ? array->ptr() : nullptr;
}
template <typename V>
std::shared_ptr<V> OwnerOf(std::vector<V>* /*vector*/) {
  return nullptr;
}

template <typename V>
bool HasEvent(const SArray<V>& array) {
  return ArrayAccess::Event(array) != nullptr;
}
template <typename V>
bool HasEvent(const std::vector<V>& /*vector*/) {
  return false;
}

/// Says where a pull's output is. Unless the request also pushes, the server is told the output's device.
template <typename V>
void DescribeOutput(const SArray<V>& vals, pslite_request* request) {
  request->vals_memory = MemoryOf(vals);
  if (!request->push) TellDestination(vals, request);
}
template <typename V>
void DescribeOutput(std::vector<V>& vals, pslite_request* request) {
  DescribeOutput(StorageOf(&vals), request);
}

/// The arguments of a push or pull. `Vals` and `Lens` are `SArray` or `std::vector`.
template <typename Val, typename Vals, typename Lens>
struct Call {
  bool push;
  const SArray<Key>& keys;
  const SArray<Val>& vals;
  const SArray<int>& lens;
  /// Null for a push alone.
  Vals* out_vals;
  Lens* out_lens;
  int cmd;
  int priority;
};

/// A request without its outputs and its callback.
template <typename Val, typename Vals, typename Lens>
[[gnu::always_inline]] inline pslite_request RequestOf(const Call<Val, Vals, Lens>& call) {
  // Each field is named, since zeroing the whole first compiles to an instruction that is slow to start.
  return {call.push,
          call.out_vals != nullptr,
          false,
          ValueTypeOf<Val>(),
          static_cast<uint8_t>(call.vals.dst_device_type_),
          static_cast<int8_t>(call.vals.dst_device_id_),
          call.cmd,
          call.priority,
          sizeof(Val),
          PairsOf(call.keys, call.vals, call.lens),
          nullptr,
          0,
          {nullptr, 0, nullptr},
          {false, 0, nullptr},
          {nullptr, 0, nullptr},
          nullptr,
          nullptr,
          nullptr,
          nullptr};
}

template <typename Val>
struct KeptInputs {
  using Sliced = std::vector<std::pair<bool, KVPairs<Val>>>;

  template <typename Vals, typename Lens>
  KeptInputs(const Call<Val, Vals, Lens>& call, Sliced&& shares)
      : keys(call.keys), vals(call.vals), lens(call.lens), sliced(std::move(shares)) {}

  SArray<Key> keys;
  SArray<Val> vals;
  SArray<int> lens;
  Sliced sliced;
};

/// Keeps the constructor that takes any callable from being taken for a copy.
struct ForCallback {};

/// What a push with a callback keeps.
template <typename Done>
class KeptCallback {
 public:
  template <typename Given>
  KeptCallback(ForCallback /*tag*/, Given&& done) : done_(std::forward<Given>(done)) {}

  /// From here on the request owns this object.
  void AttachTo(pslite_request* request) noexcept {
    request->context = this;
    request->callback = CallBack;
    request->release = Destroy<KeptCallback>;
  }

 private:
  // Called only on success: after a failure, the library ends the process or tells its error handler.
  static void CallBack(void* self, pslite_status /*status*/) {
    RunForLibrary("a callback", [self] { static_cast<KeptCallback*>(self)->done_(); });
  }

  Done done_;
};

/// What a request that pulls keeps.
template <typename Val, typename Vals, typename Lens, typename Done>
class KeptRequest {
 public:
  template <typename Given>
  KeptRequest(const Call<Val, Vals, Lens>& call, Given&& done)
      : pulled_keys_(NeedsKeys(call) ? call.keys.ptr() : nullptr),
        out_vals_(call.out_vals),
        out_lens_(call.out_lens),
        vals_owner_(OwnerOf(call.out_vals)),
        lens_owner_(OwnerOf(call.out_lens)),
        done_(std::forward<Given>(done)) {}

  /// From here on the request owns this object.
  void AttachTo(pslite_request* request) noexcept {
    request->vals = {out_vals_->data(), out_vals_->size(), GrowVals};
    DescribeOutput(*out_vals_, request);
    if (out_lens_ != nullptr) request->lens = {out_lens_->data(), out_lens_->size(), GrowLens};
    request->context = this;
    request->callback = IsSet(done_) ? CallBack : nullptr;
    request->release = Destroy<KeptRequest>;
  }

 private:
  /// The library copies a single key, unless the request has to wait for its output's event.
  static bool NeedsKeys(const Call<Val, Vals, Lens>& call) {
    return call.keys.size() > 1 || HasEvent(*call.out_vals);
  }

  template <typename Array>
  static void* Grow(Array* array, size_t count) noexcept {
#ifdef __cpp_exceptions
    try {
      array->resize(count);
    } catch (const std::exception&) {
      return nullptr;
    }
#else
    array->resize(count);
#endif
    return array->data();
  }
  static void* GrowVals(void* self, size_t count) {
    return Grow(static_cast<KeptRequest*>(self)->out_vals_, count);
  }
  static void* GrowLens(void* self, size_t count) {
    return Grow(static_cast<KeptRequest*>(self)->out_lens_, count);
  }

  // Called only on success: after a failure, the library ends the process or tells its error handler.
  static void CallBack(void* self, pslite_status /*status*/) {
    RunForLibrary("a callback", [self] { static_cast<KeptRequest*>(self)->done_(); });
  }

  /// The keys that the replies are checked against.
  std::shared_ptr<Key> pulled_keys_;
  Vals* out_vals_;
  Lens* out_lens_;
  std::shared_ptr<Val> vals_owner_;
  std::shared_ptr<int> lens_owner_;
  Done done_;
};

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_KV_REQUEST_H_
