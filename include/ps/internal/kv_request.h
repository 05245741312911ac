// What a worker keeps for a request, in pooled blocks: its inputs until they have been delivered, and its
// outputs and its callback until it has finished.
#ifndef PS_INTERNAL_KV_REQUEST_H_
#define PS_INTERNAL_KV_REQUEST_H_

#include <exception>
#include <functional>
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

template <typename Val, typename Vals, typename Lens, typename Done>
class KeptRequest {
 public:
  template <typename Given>
  KeptRequest(const Call<Val, Vals, Lens>& call, Given&& done)
      : pulled_keys_(call.out_vals != nullptr ? call.keys : SArray<Key>()),
        out_vals_(call.out_vals),
        out_lens_(call.out_lens),
        vals_storage_(StorageOf(call.out_vals)),
        lens_storage_(StorageOf(call.out_lens)),
        done_(std::forward<Given>(done)) {}

  /// From here on the request owns this object.
  void AttachTo(pslite_request* request) noexcept {
    if (out_vals_ != nullptr) request->vals = {vals_storage_.data(), vals_storage_.size(), GrowVals};
    request->vals_memory = MemoryOf(vals_storage_);
    if (!request->push) TellDestination(vals_storage_, request);
    if (out_lens_ != nullptr) request->lens = {lens_storage_.data(), lens_storage_.size(), GrowLens};
    request->context = this;
    request->callback = IsSet(done_) ? CallBack : nullptr;
    request->release = Destroy<KeptRequest>;
  }

 private:
  template <typename Array>
  static void* Grow(Array* array, size_t count) noexcept {
    try {
      array->resize(count);
      return array->data();
    } catch (const std::exception&) {
      return nullptr;
    }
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

  /// The keys that the replies to a pull are checked against.
  SArray<Key> pulled_keys_;
  Vals* out_vals_;
  Lens* out_lens_;
  SArray<Val> vals_storage_;
  SArray<int> lens_storage_;
  Done done_;
};

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_KV_REQUEST_H_
