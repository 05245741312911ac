// The job as a node has found it, in the types that programs keep references to.
#ifndef PS_INTERNAL_LAYOUT_H_
#define PS_INTERNAL_LAYOUT_H_

#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "ps/base.h"
#include "ps/c_api.h"
#include "ps/internal/message.h"
#include "ps/internal/settings.h"
#include "ps/range.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// A copy of a `pslite_layout`. Programs keep references into it, so it never changes or goes.
struct Layout {
  /// The layout before a start. It has the role, the sizes and the key ranges, and no nodes.
  [[gnu::cold]] static const Layout& FromSettings(bool is_joint_worker) {
    std::string role = Setting("DMLC_ROLE");
    if (role == "joint") role = is_joint_worker ? "worker" : "server";
    const int workers = NumericSetting("DMLC_NUM_WORKER");
    const int servers = NumericSetting("DMLC_NUM_SERVER");

    static auto* const mutex = new std::mutex;
    static auto* const known = new std::map<std::tuple<std::string, int, int>, Layout>;
    const std::lock_guard<std::mutex> lock(*mutex);
    const auto settings = std::make_tuple(role, workers, servers);
    const auto found = known->find(settings);
    if (found != known->end()) return found->second;
    return known->emplace(settings, Layout(role, workers, servers)).first->second;
  }

  explicit Layout(const pslite_layout& from)
      : rank(from.identity.rank),
        workers(from.identity.workers),
        max_workers(from.max_workers),
        servers(from.identity.servers),
        instances(from.identity.instances),
        role(from.identity.role),
        is_elastic(from.is_elastic),
        selves(from.own.count),
        key_ranges(KeyRanges(servers)) {
    for (size_t index = 0; index < selves.size(); ++index) {
      Node& self = selves[index];
      self.id = from.own.ids[index];
      self.role = static_cast<Node::Role>(from.identity.role);
      self.hostname = from.identity.host;
      self.port = from.identity.port;
      self.is_recovery = from.identity.is_recovery;
    }
    const int everyone = kScheduler + kServerGroup + kWorkerGroup;
    for (int group = 1; group <= everyone; ++group) {
      const pslite_ids& members = from.groups[group];
      ids[group].assign(members.ids, members.ids + members.count);
    }
    for (const int id : ids[everyone]) ids[id] = {id};
  }

  const Node& self(int instance) const { return selves[instance < instances ? instance : 0]; }

  /// The most nodes that the job can have at once.
  size_t MaxNodes() const { return static_cast<size_t>(max_workers) + servers + 1; }

  int rank = 0;
  int workers = 0;
  int max_workers = 0;
  int servers = 0;
  int instances = 1;
  /// A `Node::Role`, or -1 if the settings name none.
  int role = -1;
  bool is_elastic = false;
  /// The node as each of its instances knows it.
  std::vector<Node> selves;
  std::vector<Range> key_ranges;
  /// The members of each group at the start, and each id as a list of itself.
  std::unordered_map<int, std::vector<int>> ids;

 private:
  Layout(const std::string& role_name, int worker_count, int server_count)
      : workers(worker_count),
        max_workers(worker_count),
        servers(server_count),
        selves(1),
        key_ranges(KeyRanges(servers)) {
    if (role_name == "worker") role = Node::WORKER;
    if (role_name == "server") role = Node::SERVER;
    if (role_name == "scheduler") role = Node::SCHEDULER;
  }

  static std::vector<Range> KeyRanges(int servers) {
    std::vector<Range> ranges;
    for (int server = 0; server < servers; ++server) {
      uint64_t begin = 0;
      uint64_t end = 0;
      pslite_key_range(server, servers, &begin, &end);
      ranges.emplace_back(begin, end);
    }
    return ranges;
  }
};

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_LAYOUT_H_
