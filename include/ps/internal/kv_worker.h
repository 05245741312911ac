// The side that pushes and pulls.
#ifndef PS_INTERNAL_KV_WORKER_H_
#define PS_INTERNAL_KV_WORKER_H_

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "ps/internal/kv_request.h"
#include "ps/simple_app.h"

namespace ps {
inline namespace rs {

/// Any number of threads may share a worker. Each request returns a timestamp for `Wait` at once, and its
/// callback runs on the worker's own thread when every server concerned has answered. `cmd` is for the
/// server's handler, and a higher priority overtakes lower ones that are still queued.
template <typename Val>
class KVWorker : public SimpleApp {
 public:
  using SimpleApp::obj_;
  using Callback = std::function<void()>;
  /// For each server: whether it is sent anything, and what.
  using SlicedKVs = std::vector<std::pair<bool, KVPairs<Val>>>;
  using Slicer =
      std::function<void(const KVPairs<Val>& send, const std::vector<Range>& ranges, SlicedKVs* sliced)>;

  explicit KVWorker(int app_id, int customer_id, int instance_idx = 0)
      : SimpleApp(app_id, customer_id, Postoffice::GetWorker(instance_idx)) {}

  /// A worker whose customer id is its app id.
  explicit KVWorker(int app_id) : KVWorker(app_id, app_id) {}

  KVWorker(const KVWorker&) = delete;
  KVWorker& operator=(const KVWorker&) = delete;
  ~KVWorker() override { Close(); }

  /// Sends values without copying them. They must stay as they are until the request has finished.
  int ZPush(const SArray<Key>& keys, const SArray<Val>& vals, const SArray<int>& lens = {}, int cmd = 0,
            const Callback& cb = nullptr, int priority = 0) {
    return Submit(ArrayCall{true, keys, vals, lens, nullptr, nullptr, cmd, priority}, cb);
  }

  /// Fetches values. An empty output grows to fit. Any other keeps its size: `vals` may be longer than the
  /// reply, and `lens` has one element for each key. Without `lens`, replies that would shift one key's
  /// values into another's place fail the request.
  int ZPull(const SArray<Key>& keys, SArray<Val>* vals, SArray<int>* lens = nullptr, int cmd = 0,
            const Callback& cb = nullptr, int priority = 0) {
    return Submit(ArrayCall{false, keys, {}, {}, Output(vals), lens, cmd, priority}, cb);
  }

  /// Pushes and pulls in one message. `outs` may be `vals`, and `lens` is input and output.
  int ZPushPull(const SArray<Key>& keys, const SArray<Val>& vals, SArray<Val>* outs,
                SArray<int>* lens = nullptr, int cmd = 0, const Callback& cb = nullptr, int priority = 0) {
    return Submit(
        ArrayCall{true, keys, vals, ext::detail::StorageOf(lens), Output(outs), lens, cmd, priority}, cb);
  }

  // These overloads take any callable, and keep it without the allocation that a `std::function` makes.
  template <typename Done, ext::detail::IfCallable<Done> = 0>
  int ZPush(const SArray<Key>& keys, const SArray<Val>& vals, const SArray<int>& lens, int cmd, Done&& cb,
            int priority = 0) {
    return Submit(ArrayCall{true, keys, vals, lens, nullptr, nullptr, cmd, priority}, std::forward<Done>(cb));
  }

  template <typename Done, ext::detail::IfCallable<Done> = 0>
  int ZPull(const SArray<Key>& keys, SArray<Val>* vals, SArray<int>* lens, int cmd, Done&& cb,
            int priority = 0) {
    return Submit(ArrayCall{false, keys, {}, {}, Output(vals), lens, cmd, priority}, std::forward<Done>(cb));
  }

  template <typename Done, ext::detail::IfCallable<Done> = 0>
  int ZPushPull(const SArray<Key>& keys, const SArray<Val>& vals, SArray<Val>* outs, SArray<int>* lens,
                int cmd, Done&& cb, int priority = 0) {
    return Submit(
        ArrayCall{true, keys, vals, ext::detail::StorageOf(lens), Output(outs), lens, cmd, priority},
        std::forward<Done>(cb));
  }

  // These requests take vectors. Inputs are copied, and outputs must last until the request has finished.
  int Push(const std::vector<Key>& keys, const std::vector<Val>& vals, const std::vector<int>& lens = {},
           int cmd = 0, const Callback& cb = nullptr, int priority = 0) {
    return ZPush(SArray<Key>(keys), SArray<Val>(vals), SArray<int>(lens), cmd, cb, priority);
  }

  int Pull(const std::vector<Key>& keys, std::vector<Val>* vals, std::vector<int>* lens = nullptr,
           int cmd = 0, const Callback& cb = nullptr, int priority = 0) {
    return Submit(VectorCall{false, SArray<Key>(keys), {}, {}, Output(vals), lens, cmd, priority}, cb);
  }

  int PushPull(const std::vector<Key>& keys, const std::vector<Val>& vals, std::vector<Val>* outs,
               std::vector<int>* lens = nullptr, int cmd = 0, const Callback& cb = nullptr,
               int priority = 0) {
    return Submit(VectorCall{true, SArray<Key>(keys), SArray<Val>(vals), ext::detail::StorageOf(lens),
                             Output(outs), lens, cmd, priority},
                  cb);
  }

  /// Replaces the slicing by key range. Pulled values still come in the order of the caller's keys, or if the
  /// slicer renames those, in the order of the replies' first keys. Call it while no other thread makes a
  /// request.
  void set_slicer(const Slicer& slicer) {
    ext::detail::Require(slicer != nullptr, "the slicer is empty");
    slicer_ = slicer;
  }

 private:
  using Kept = std::unique_ptr<void, pslite_release>;
  using ArrayCall = ext::detail::Call<Val, SArray<Val>, SArray<int>>;
  using VectorCall = ext::detail::Call<Val, std::vector<Val>, std::vector<int>>;

  template <typename Array>
  static Array* Output(Array* array) {
    ext::detail::Require(array != nullptr, "the output of a pull is null");
    return array;
  }

  template <typename Vals, typename Lens>
  std::vector<pslite_slice> Slice(const ext::detail::Call<Val, Vals, Lens>& call, SlicedKVs* sliced) const {
    KVPairs<Val> all;
    all.keys = call.keys;
    all.vals = call.vals;
    all.lens = call.lens;
    all.priority = call.priority;
    slicer_(all, postoffice_->GetServerKeyRanges(), sliced);
    std::vector<pslite_slice> slices;
    for (uint32_t rank = 0; rank < sliced->size(); ++rank) {
      const KVPairs<Val>& share = (*sliced)[rank].second;
      if ((*sliced)[rank].first)
        slices.push_back({rank, ext::detail::PairsOf(share.keys, share.vals, share.lens)});
    }
    return slices;
  }

  /// Inlined, so that a push leaves out what only a pull needs.
  template <typename Vals, typename Lens, typename Done>
  [[gnu::always_inline]] int Submit(const ext::detail::Call<Val, Vals, Lens>& call, Done&& done) {
    using namespace ext::detail;
    if (!call.push && call.out_lens != nullptr) RequirePlain(StorageOf(call.out_lens));
    pslite_request request = RequestOf(call);
    if (slicer_) return SubmitSliced(call, std::forward<Done>(done), &request);

    Kept kept = Keep(call, std::forward<Done>(done), &request);
    // A push-pull whose output waits for an event is sent later, so its arrays must be kept.
    const bool is_lent = request.push && !(IsCopied(request.pairs) && request.vals_memory.ready == nullptr);
    void* inputs = is_lent ? Create<KeptInputs<Val>>(obj_->c_handle(), call, SlicedKVs()) : nullptr;
    return HandOver(request, std::move(kept), inputs, inputs != nullptr && IsView(call.vals));
  }

  /// It takes a copy of the call, which `Submit` can then keep in registers.
  template <typename Vals, typename Lens, typename Done>
  [[gnu::noinline]] int SubmitSliced(const ext::detail::Call<Val, Vals, Lens> call, Done&& done,
                                     pslite_request* request) {
    using namespace ext::detail;
    SlicedKVs sliced;
    const std::vector<pslite_slice> slices = Slice(call, &sliced);
    request->is_sliced = true;
    request->slices = slices.data();
    request->slice_count = slices.size();
    Kept kept = Keep(call, std::forward<Done>(done), request);
    void* inputs = Create<KeptInputs<Val>>(obj_->c_handle(), call, std::move(sliced));
    return HandOver(*request, std::move(kept), inputs, IsView(call.vals));
  }

  /// Makes the block for a request's outputs and callback, if it has any.
  template <typename Vals, typename Lens, typename Done>
  [[gnu::always_inline]] Kept Keep(const ext::detail::Call<Val, Vals, Lens>& call, Done&& done,
                                   pslite_request* request) {
    using namespace ext::detail;
    using Decayed = typename std::decay<Done>::type;
    if (request->pull) {
      Create<KeptRequest<Val, Vals, Lens, Decayed>>(obj_->c_handle(), call, std::forward<Done>(done))
          ->AttachTo(request);
    } else if (IsSet(done)) {
      Create<KeptCallback<Decayed>>(obj_->c_handle(), ForCallback(), std::forward<Done>(done))
          ->AttachTo(request);
    }
    return {request->context, request->release};
  }

  /// The library owns both blocks from the call on, also if that fails.
  int HandOver(const pslite_request& request, Kept kept, void* inputs, bool is_view) {
    using namespace ext::detail;
    const pslite_release release_inputs = Destroy<KeptInputs<Val>>;
    static_cast<void>(kept.release());
    int timestamp = 0;
    Check(pslite_submit_lending(obj_->c_handle(), &request, inputs,
                                inputs != nullptr ? release_inputs : nullptr, is_view, &timestamp));
    return timestamp;
  }

  Slicer slicer_;
};

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_KV_WORKER_H_
