// What pslite_rs offers beyond ps-lite. `Error` and `SetErrorHandler` come with
// `ps/internal/error_handler.h`.
#ifndef PS_EXT_H_
#define PS_EXT_H_

#include <string>
#include <vector>

#include "ps/internal/error_handler.h"
#include "ps/internal/postoffice.h"

namespace ps {
inline namespace rs {
namespace ext {

/// The node's totals since it started. `ps/c_api.h` describes the fields.
using Statistics = pslite_statistics;

inline Statistics GetStatistics(Postoffice* postoffice = Postoffice::Get()) {
  Statistics statistics;
  detail::Check(pslite_node_statistics(postoffice->c_handle().get(), &statistics));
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
inline std::vector<LinkInfo> Links(Postoffice* postoffice = Postoffice::Get()) {
  std::vector<LinkInfo> links;
  const auto note = [](void* found, const pslite_link* link) noexcept {
    static_cast<std::vector<LinkInfo>*>(found)->push_back(
        {link->peer, link->peer_pid, link->peer_host, link->transport, link->path, link->interface,
         link->local_address, link->peer_address, link->rated_mbps, link->bytes_sent, link->bytes_received});
  };
  detail::Check(pslite_node_links(postoffice->c_handle().get(), note, &links));
  return links;
}

}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_EXT_H_
