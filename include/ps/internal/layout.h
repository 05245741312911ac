// The job as a node has found it.
#ifndef PS_INTERNAL_LAYOUT_H_
#define PS_INTERNAL_LAYOUT_H_

#include <memory>
#include <unordered_map>
#include <vector>

#include "ps/internal/bridge.h"
#include "ps/internal/message.h"
#include "ps/range.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// Programs keep references into it, so it never changes or goes.
///
/// Under `DMLC_GROUP_SIZE` each instance has an id of its own in the C++ API, whereas the C ABI counts nodes.
struct Layout {
  /// Before the first start.
  Layout() : selves(1) {}

  Layout(pslite_node* node, const pslite_identity& identity)
      : rank(identity.rank),
        workers(identity.workers),
        servers(identity.servers),
        instances(identity.instances) {
    for (int instance = 0; instance < instances; ++instance) {
      Node self;
      self.id = IdOf(identity.id, instance);
      self.role = static_cast<Node::Role>(identity.role);
      self.hostname = identity.host;
      self.port = identity.port;
      self.is_recovery = identity.is_recovery;
      selves.push_back(self);
    }
    for (int server = 0; server < servers; ++server) {
      uint64_t begin = 0;
      uint64_t end = 0;
      Check(pslite_key_range(server, servers, &begin, &end));
      key_ranges.emplace_back(begin, end);
    }
    const int everyone = kScheduler + kServerGroup + kWorkerGroup;
    for (int group = 1; group <= everyone; ++group) AddGroup(node, group);
    for (const int id : ids[everyone]) ids[id] = {id};
  }

  bool is(Node::Role role) const { return !ids.empty() && selves[0].role == role; }
  const Node& self(int instance) const { return selves[instance < instances ? instance : 0]; }

  // Numbers below 8 are the scheduler and the groups. Above, servers are even and workers odd.
  int IdOf(int node, int instance) const {
    return node < 8 ? node : 8 + node % 2 + 2 * ((node - 8) / 2 * instances + instance);
  }
  int NodeOf(int id) const { return id < 8 ? id : 8 + id % 2 + 2 * ((id - 8) / 2 / instances); }
  int InstanceOf(int id) const { return id < 8 ? 0 : (id - 8) / 2 % instances; }

  int rank = 0;
  int workers = 0;
  int servers = 0;
  int instances = 1;
  std::vector<Node> selves;
  std::vector<Range> key_ranges;
  /// By group, and by id.
  std::unordered_map<int, std::vector<int>> ids;

 private:
  void AddGroup(pslite_node* node, int group) {
    size_t count = static_cast<size_t>(workers) + static_cast<size_t>(servers) + 1;
    std::vector<int> nodes(count);
    Check(pslite_node_members(node, group, nodes.data(), nodes.size(), &count));
    nodes.resize(count);
    std::vector<int>& members = ids[group];
    for (const int member : nodes) {
      const int own = member == kScheduler ? 1 : instances;
      for (int instance = 0; instance < own; ++instance) members.push_back(IdOf(member, instance));
    }
  }
};

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_LAYOUT_H_
