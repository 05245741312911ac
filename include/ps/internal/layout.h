// The job as a node has found it, in the types that programs keep references to.
#ifndef PS_INTERNAL_LAYOUT_H_
#define PS_INTERNAL_LAYOUT_H_

#include <unordered_map>
#include <vector>

#include "ps/base.h"
#include "ps/c_api.h"
#include "ps/internal/message.h"
#include "ps/range.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// A copy of a `pslite_layout`. Programs keep references into it, so it never changes or goes.
struct Layout {
  /// The layout before the first start.
  Layout() : selves(1) {}

  explicit Layout(const pslite_layout& from)
      : rank(from.identity.rank),
        workers(from.identity.workers),
        servers(from.identity.servers),
        instances(from.identity.instances),
        selves(from.own.count) {
    for (size_t index = 0; index < selves.size(); ++index) {
      Node& self = selves[index];
      self.id = from.own.ids[index];
      self.role = static_cast<Node::Role>(from.identity.role);
      self.hostname = from.identity.host;
      self.port = from.identity.port;
      self.is_recovery = from.identity.is_recovery;
    }
    for (int server = 0; server < servers; ++server) {
      uint64_t begin = 0;
      uint64_t end = 0;
      pslite_key_range(server, servers, &begin, &end);
      key_ranges.emplace_back(begin, end);
    }
    const int everyone = kScheduler + kServerGroup + kWorkerGroup;
    for (int group = 1; group <= everyone; ++group) {
      const pslite_ids& members = from.groups[group];
      ids[group].assign(members.ids, members.ids + members.count);
    }
    for (const int id : ids[everyone]) ids[id] = {id};
  }

  bool is(Node::Role role) const { return !ids.empty() && selves[0].role == role; }
  const Node& self(int instance) const { return selves[instance < instances ? instance : 0]; }

  int rank = 0;
  int workers = 0;
  int servers = 0;
  int instances = 1;
  /// The node as each of its instances knows it.
  std::vector<Node> selves;
  std::vector<Range> key_ranges;
  /// The members of each group, and each id as a list of itself.
  std::unordered_map<int, std::vector<int>> ids;
};

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_LAYOUT_H_
