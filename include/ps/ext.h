// What pslite_rs offers beyond ps-lite. `ps::ext::Error` is in `ps/internal/bridge.h`.
#ifndef PS_EXT_H_
#define PS_EXT_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "ps/internal/runtime.h"

namespace ps {
inline namespace rs {
namespace ext {

/// The node's totals since it started. `ps/c_api.h` describes the fields.
using Statistics = pslite_statistics;

inline Statistics GetStatistics() {
  Statistics statistics;
  detail::Check(pslite_node_statistics(detail::Runtime::Get().node().get(), &statistics));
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
  uint64_t bytes_sent;
  uint64_t bytes_received;
};

/// The node's data links, by peer.
inline std::vector<LinkInfo> Links() {
  std::vector<LinkInfo> links;
  const auto note = [](void* found, const pslite_link* link) noexcept {
    static_cast<std::vector<LinkInfo>*>(found)->push_back(
        {link->peer, link->peer_pid, link->peer_host, link->transport, link->path, link->interface,
         link->local_address, link->peer_address, link->rated_mbps, link->bytes_sent, link->bytes_received});
  };
  detail::Check(pslite_node_links(detail::Runtime::Get().node().get(), note, &links));
  return links;
}

using ErrorHandler = std::function<void(const Error&)>;

/// Takes over from the library, which then never ends the process. The handler runs on a thread of the
/// library: once if the job fails, and for each other failed request whose callback therefore does not run.
/// It must not wait for the library. An empty one gives the task back.
inline void SetErrorHandler(ErrorHandler handler) {
  if (!handler) return pslite_set_process_error_handler(nullptr, nullptr);
  const auto call = [](void* context, pslite_status status) noexcept {
    detail::RunForLibrary("the error handler",
                          [&] { (*static_cast<ErrorHandler*>(context))(detail::LastError(status)); });
  };
  // Never freed, since a thread may be calling the one that this replaces.
  pslite_set_process_error_handler(call, new ErrorHandler(std::move(handler)));
}

}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_EXT_H_
