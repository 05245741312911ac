// What pslite_rs offers beyond ps-lite. `Error` comes with `ps/internal/error.h`, `SetErrorHandler` with
// `ps/internal/error_handler.h`, `SetLogHandler` with `ps/internal/log_handler.h`, `ReadyAfter` with
// `ps/sarray.h`, `WaitFor` with `ps/simple_app.h`, and `Reject` and `SetHandlerThreads` with the class of the
// app that answers. The membership comes with `ps/job.h`, and tables are in `ps/table.h`.
#ifndef PS_EXT_H_
#define PS_EXT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "ps/internal/error_handler.h"
#include "ps/internal/log_handler.h"
#include "ps/internal/postoffice.h"
#include "ps/job.h"

namespace ps {
inline namespace rs {
namespace ext {

/// The node's counters. `ps/c_api.h` describes the fields.
using Statistics = pslite_statistics;

inline Statistics GetStatistics(Postoffice* postoffice = Postoffice::Get()) {
  Statistics statistics;
  detail::Check(pslite_node_statistics(postoffice->instance().node().get(), &statistics));
  return statistics;
}

/// One data link. `pslite_link` in `ps/c_api.h` describes the fields.
struct LinkInfo {
  int peer;
  int peer_pid;
  std::string peer_host;
  std::string transport;
  std::string path;
  std::string interface;
  std::string local_address;
  std::string peer_address;
  uint32_t rated_mbps;
  uint32_t flows;
  uint64_t bytes_sent;
  uint64_t bytes_received;
  uint64_t backlog;
  uint64_t reconnections;
  bool is_broken;
};

/// The node's data links, by peer.
inline std::vector<LinkInfo> Links(Postoffice* postoffice = Postoffice::Get()) {
  std::vector<LinkInfo> links;
  const auto note = [](void* found, const pslite_link* link) noexcept {
    static_cast<std::vector<LinkInfo>*>(found)->push_back(
        {link->peer, link->peer_pid, link->peer_host, link->transport, link->path, link->interface,
         link->local_address, link->peer_address, link->rated_mbps, link->flows, link->bytes_sent,
         link->bytes_received, link->backlog, link->reconnections, link->is_broken});
  };
  detail::Check(pslite_node_links(postoffice->instance().node().get(), note, &links));
  return links;
}

/// One path of GPU memory. `pslite_gpu_path` in `ps/c_api.h` describes the fields.
struct GpuPath {
  std::string path;
  std::string reason;
  uint64_t bytes;
};

/// The paths by which values have left or reached the node's GPU memory.
inline std::vector<GpuPath> GpuPaths(Postoffice* postoffice = Postoffice::Get()) {
  std::vector<GpuPath> paths;
  const auto note = [](void* found, const pslite_gpu_path* path) noexcept {
    static_cast<std::vector<GpuPath>*>(found)->push_back({path->path, path->reason, path->bytes});
  };
  detail::Check(pslite_node_gpu_paths(postoffice->instance().node().get(), note, &paths));
  return paths;
}

/// An array of zeros that peers on this host copy with a plain `memcpy`, and that RDMA uses in place. The
/// node must have started. Making one takes system calls, so keep it for many requests.
template <typename V>
SArray<V> NewTensor(size_t size, Postoffice* postoffice = Postoffice::Get()) {
  static_assert(alignof(V) <= PSLITE_ALIGNMENT, "the values are over-aligned");
  detail::Require(size <= SIZE_MAX / sizeof(V), "no address space has room for that tensor");
  pslite_tensor* tensor = nullptr;
  detail::Check(pslite_tensor_new(postoffice->instance().node().get(), size * sizeof(V), &tensor));
  SArray<V> array;
  array.reset(static_cast<V*>(pslite_tensor_data(tensor)), size,
              [tensor](const V* /*data*/) { pslite_tensor_free(tensor); });
  return array;
}

/// Undoes `Van::PinMemory`, so that the pages can be freed.
inline void UnpinMemory(const void* addr, size_t length, Postoffice* postoffice = Postoffice::Get()) {
  detail::Check(pslite_node_set_pinned(postoffice->instance().node().get(), addr, length, false));
}

/// A request that waits for replies. `pslite_pending` in `ps/c_api.h` describes the fields.
struct PendingRequest {
  int app;
  int customer;
  int timestamp;
  std::string description;
  uint64_t waited_ms;
  std::vector<int> awaited;
};

/// Up to `limit` of the node's unanswered requests, the oldest first.
inline std::vector<PendingRequest> PendingRequests(size_t limit, Postoffice* postoffice = Postoffice::Get()) {
  std::vector<PendingRequest> requests;
  const auto note = [](void* found, const pslite_pending* request) noexcept {
    static_cast<std::vector<PendingRequest>*>(found)->push_back(
        {request->app, request->customer, request->timestamp, request->description, request->waited_ms,
         std::vector<int>(request->awaited, request->awaited + request->awaited_count)});
  };
  detail::Check(pslite_node_pending(postoffice->instance().node().get(), limit, note, &requests));
  return requests;
}

}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_EXT_H_
