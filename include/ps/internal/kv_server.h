// The side that answers pushes and pulls.
#ifndef PS_INTERNAL_KV_SERVER_H_
#define PS_INTERNAL_KV_SERVER_H_

#include <algorithm>
#include <functional>
#include <limits>
#include <string>
#include <unordered_map>

#include "ps/internal/kv_pairs.h"
#include "ps/simple_app.h"

namespace ps {
inline namespace rs {

namespace ext {
namespace detail {

inline void DescribeDataReply(const KVMeta& req, int app_id, int instance_idx, pslite_meta* meta) {
  DescribeReply(req, app_id, meta);
  meta->instance = static_cast<uint8_t>(instance_idx);
  meta->head = req.cmd;
  meta->priority = req.priority;
  meta->push = req.push;
  meta->pull = req.pull;
}

}  // namespace detail
}  // namespace ext

template <typename Val>
class KVServer : public SimpleApp {
 public:
  /// The arrays of `req_data` are writable, and stay valid for as long as a copy of them is kept. Only
  /// values in a registered buffer are overwritten.
  using ReqHandle =
      std::function<void(const KVMeta& req_meta, const KVPairs<Val>& req_data, KVServer* server)>;

  explicit KVServer(int app_id, bool /*is_scheduler*/ = false, int instance_idx = 0)
      : SimpleApp(app_id, app_id, Postoffice::GetServer(instance_idx)), instance_idx_(instance_idx) {
    ext::detail::Check(
        pslite_customer_set_value_type(obj_->c_handle(), ext::detail::ValueTypeOf<Val>(), sizeof(Val)));
  }

  KVServer(const KVServer&) = delete;
  KVServer& operator=(const KVServer&) = delete;
  ~KVServer() override { Close(); }

  // These hide the functions for commands, which programs reach through a `SimpleApp*`.
#if defined(__GNUC__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverloaded-virtual"
#endif

  /// Sets what is called for each request, one at a time and never at once with the handle for commands.
  /// Requests wait for it. One whose values are of another numeric type, or are no whole number of `Val`, is
  /// rejected instead.
  void set_request_handle(const ReqHandle& request_handle) {
    ext::detail::Require(request_handle != nullptr, "the handle is empty");
    const auto handle = [this, request_handle](ext::detail::Arrival&& arrival) {
      KVPairs<Val> data;
      arrival.MoveTo(&data.keys, &data.vals, &data.lens);
      data.priority = arrival.meta().priority;
      request_handle(MetaOf(arrival.meta(), data), data, this);
    };
    ext::detail::SetHandler(obj_->c_handle(), PSLITE_HANDLES_DATA, handle);
  }

  /// Answers a request, at any time and from any thread. It waits only for room in a full queue. Large arrays
  /// are shared until they have been sent. Without keys, no array is sent.
  void Response(const KVMeta& req, const KVPairs<Val>& res = KVPairs<Val>()) {
    using namespace ext::detail;
    // Field by field, since zeroing the whole or copying a meta into it would take longer than the reply.
    pslite_message reply;
    DescribeDataReply(req, obj_->app_id(), instance_idx_, &reply.meta);
    for (pslite_bytes* bytes : {&reply.keys, &reply.vals, &reply.lens, &reply.body}) *bytes = {nullptr, 0};
    reply.memory = {false, 0, nullptr};
    KVPairs<Val>* kept = nullptr;
    if (!res.keys.empty()) {
      TellDestination(res.vals, &reply.meta);
      reply.memory = MemoryOf(res.vals);
      reply.meta.is_view = IsView(res.vals) ? 1 : 0;
      reply.meta.arrays = res.lens.empty() ? 2 : 3;
      // As a whole, since reading what was just written in other pieces stalls the processor.
      const uint8_t types[] = {GetDataType<Key>(), ValueTypeOf<Val>(), GetDataType<int>()};
      memcpy(reply.meta.types, types, sizeof types);
      reply.keys = BytesOf(res.keys);
      reply.vals = BytesOf(res.vals);
      reply.lens = BytesOf(res.lens);
      if (!IsCopied(PairsOf(res.keys, res.vals, res.lens)))
        kept = Create<KVPairs<Val>>(obj_->c_handle(), res);
    }
    const pslite_release release = Destroy<KVPairs<Val>>;
    Check(pslite_respond(obj_->c_handle(), &reply, kept, kept != nullptr ? release : nullptr));
  }

#if defined(__GNUC__)
#pragma GCC diagnostic pop
#endif

  /// From now on, the handler finds in `vals` the values that this worker pushes with `keys[0]` as the first
  /// key. They may be fewer than it has room for, and stay until the handler has returned and the next
  /// such push arrives.
  void RegisterRecvBufferWithRank(int worker_rank, const SArray<Key>& keys, const SArray<Val>& vals,
                                  const SArray<int>& /*lens*/ = {}, int /*cmd*/ = 0) {
    const int workers = postoffice_->instance().layout().max_workers;
    ext::detail::Require(worker_rank >= 0 && (workers == 0 || worker_rank < workers),
                         "the job has no such worker");
    ext::detail::Require(!keys.empty(), "a receive buffer needs a key");
    ext::detail::RequirePlain(keys);
    auto* const kept = new SArray<char>(vals);
    ext::detail::Check(pslite_customer_receive_into(obj_->c_handle(), Postoffice::WorkerRankToID(worker_rank),
                                                    keys[0], kept->data(), kept->size(), MemoryOfBuffer(vals),
                                                    kept, ext::detail::Delete<SArray<char>>));
  }

  /// Does what `RegisterRecvBufferWithRank` does, for the worker with this id.
  void RegisterRecvBuffer(int worker_id, const SArray<Key>& keys, const SArray<Val>& vals,
                          const SArray<int>& lens = {}, int cmd = 0) {
    ext::detail::Require(worker_id == Postoffice::WorkerRankToID(Postoffice::IDtoRank(worker_id)),
                         "that is no worker's id; is it a rank?");
    RegisterRecvBufferWithRank(postoffice_->InstanceIDtoGroupRank(worker_id), keys, vals, lens, cmd);
  }

  /// Public, since handlers read it to tell instances apart.
  const int instance_idx_;

 private:
  /// Programs for bytedance/ps-lite describe a receive buffer as the worker does its push: the source is the
  /// worker's device, and the destination the buffer's, with -1 for the host.
  static pslite_memory MemoryOfBuffer(const SArray<Val>& vals) {
    pslite_memory memory = ext::detail::MemoryOf(vals);
    if (vals.dst_device_type_ != GPU && !(memory.on_gpu && vals.dst_device_id_ < 0)) return memory;
    const int found = pslite_gpu_of(vals.data());
    if (memory.on_gpu && memory.device == found) return memory;
    if (vals.dst_device_type_ == GPU) return {true, vals.dst_device_id_, memory.ready};
    memory.on_gpu = found >= 0;
    return memory;
  }

  static KVMeta MetaOf(const pslite_meta& from, const KVPairs<Val>& data) {
    KVMeta meta;
    meta.cmd = from.head;
    meta.push = from.push;
    meta.pull = from.pull;
    meta.sender = from.peer;
    meta.timestamp = from.timestamp;
    meta.incarnation = from.incarnation;
    meta.customer_id = from.customer;
    meta.priority = from.priority;
    meta.key = data.keys.empty() ? 0 : data.keys[0];
    const uint64_t bytes = from.push ? data.vals.size() * sizeof(Val) : from.room;
    meta.val_len = static_cast<int>(std::min<uint64_t>(bytes, std::numeric_limits<int>::max()));
    return meta;
  }
};

namespace ext {

/// Answers a push or pull with an error, in place of `Response`. That request fails with
/// `ErrorKind::kRejected` and this reason, and the job goes on.
template <typename Val>
void Reject(KVServer<Val>* server, const KVMeta& req, const std::string& reason) {
  Customer* const customer = server->get_customer();
  pslite_meta meta;
  detail::DescribeDataReply(req, customer->app_id(), server->instance_idx_, &meta);
  detail::Check(pslite_reject(customer->c_handle(), &meta, reason.c_str()));
}

/// Has `count` threads call the server's request handle at once. One worker's requests are still handled one
/// at a time and in order, and no call overlaps that of a command. The count starts at 1 and can only be
/// raised, up to 256. A server with several threads cannot have receive buffers.
template <typename Val>
void SetHandlerThreads(KVServer<Val>* server, int count) {
  detail::Require(server != nullptr, "the server is null");
  detail::Require(count >= 1, "a server needs at least one handler thread");
  detail::Check(
      pslite_customer_set_handler_threads(server->get_customer()->c_handle(), static_cast<uint32_t>(count)));
}

}  // namespace ext

/// A handle that keeps one value for each key, and adds what is pushed to it.
template <typename Val>
struct KVServerDefaultHandle {
  void operator()(const KVMeta& req_meta, const KVPairs<Val>& req_data, KVServer<Val>* server) {
    const SArray<Key>& keys = req_data.keys;
    KVPairs<Val> reply;
    if (req_meta.push) {
      if (req_data.vals.size() != keys.size()) {
        return ext::Reject(server, req_meta,
                           "the default handle takes one value for each key, and got " +
                               std::to_string(req_data.vals.size()) + " for " + std::to_string(keys.size()));
      }
      for (size_t index = 0; index < keys.size(); ++index) store[keys[index]] += req_data.vals[index];
    }
    if (req_meta.pull) {
      reply.keys = keys;
      reply.vals.resize(keys.size());
      std::transform(keys.begin(), keys.end(), reply.vals.begin(), [this](Key key) { return store[key]; });
    }
    server->Response(req_meta, reply);
  }

  std::unordered_map<Key, Val> store;
};

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_KV_SERVER_H_
