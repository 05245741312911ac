// The node's start and end, and what it knows of the job.
#ifndef PS_INTERNAL_POSTOFFICE_H_
#define PS_INTERNAL_POSTOFFICE_H_

#include <algorithm>
#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "ps/internal/customer.h"
#include "ps/internal/env.h"
#include "ps/internal/van.h"
#include "ps/range.h"

/// Logs if `PS_VERBOSE` is at least `level`.
#define PS_VLOG(level) LOG_IF(INFO, (level) <= ::ps::Postoffice::Get()->verbose())

namespace ps {
inline namespace rs {

class Postoffice {
 public:
  using Callback = std::function<void()>;

  /// Allowed at any time, and starts nothing.
  static Postoffice* Get() {
    static auto* const instance = new Postoffice;
    return instance;
  }

  /// A process is one node, so these give `Get()` too.
  static Postoffice* GetServer(int index = 0) { return Instance(index); }
  static Postoffice* GetWorker(int index = 0) { return Instance(index); }
  /// Null on any other node.
  static Postoffice* GetScheduler() { return Get()->is_scheduler() ? Get() : nullptr; }

  Van* van() { return &van_; }

  /// Joins the job in the role that `DMLC_ROLE` names. On a worker, each customer that calls it counts as one
  /// of `DMLC_NUM_WORKER`.
  void Start(int customer_id, const char* /*argv0*/, bool do_barrier) {
    Join(customer_id, {nullptr, -1}, do_barrier);
  }

  /// The same in a given role. A rank of -1 is any.
  void Start(int customer_id, Node::Role role, int rank, bool do_barrier, const char* /*argv0*/) {
    const char* const names[] = {"server", "worker", "scheduler", "joint"};
    Join(customer_id, {names[role], rank}, do_barrier);
  }

  /// Customer 0 ends the node. It never throws: `docs/failures.md` says what a failed job means here.
  void Finalize(int customer_id, bool do_barrier = true) {
    if (!runtime_.Finalize(customer_id, do_barrier)) return;
    // A copy, since the callback may register another.
    const Callback exit_callback = exit_callback_;
    if (exit_callback) exit_callback();
  }

  /// Sets what `Finalize` of customer 0 calls last.
  void RegisterExitCallback(const Callback& cb) { exit_callback_ = cb; }

  /// Blocks until every node of the group has called it.
  void Barrier(int /*customer_id*/, int node_group) {
    // As in ps-lite, a group of one is no barrier, whoever asks.
    const auto found = layout().ids.find(node_group);
    const std::shared_ptr<pslite_node> node = runtime_.node();
    if (found != layout().ids.end() && found->second.size() <= 1 && van_.IsReady()) return;
    ext::detail::Check(pslite_node_barrier(node.get(), node_group));
  }

  /// The ids in a group, or one id by itself.
  const std::vector<int>& GetNodeIDs(int node_id) const {
    const auto& ids = layout().ids;
    const auto found = ids.find(node_id);
    if (found != ids.end()) return found->second;
    throw ext::Error(ext::ErrorKind::kMisuse, ids.empty() ? "the node has not been started"
                                                          : "the job has no node " + std::to_string(node_id));
  }

  /// The keys of each server, by rank.
  const std::vector<Range>& GetServerKeyRanges() const { return layout().key_ranges; }

  /// The nodes that have been silent for `t` seconds. The scheduler watches all others, and they watch it.
  std::vector<int> GetDeadNodes(int t = 60) const {
    if (t <= 0 || layout().ids.empty()) return {};
    std::vector<int> dead(layout().ids.size());
    size_t count = 0;
    ext::detail::Check(pslite_node_silent(runtime_.node().get(), static_cast<uint32_t>(t), dead.data(),
                                          dead.size(), &count));
    dead.resize(count);
    return dead;
  }

  /// Waits up to `timeout` seconds for the customer to be made. Null if it is not.
  Customer* GetCustomer(int app_id, int customer_id, int timeout = 0) const {
    return ext::detail::Customers::Get().Find(app_id, customer_id, timeout);
  }

  static int WorkerRankToID(int rank) { return 9 + 2 * rank; }
  static int ServerRankToID(int rank) { return 8 + 2 * rank; }
  static int IDtoRank(int id) { return id < 8 ? 0 : (id - 8) / 2; }

  int num_workers() const { return layout().workers; }
  int num_servers() const { return layout().servers; }
  int my_rank() const { return layout().rank; }
  /// The rank given to `Start`, or -1.
  int preferred_rank() const { return preferred_rank_; }
  bool is_worker() const { return layout().is(Node::WORKER); }
  bool is_server() const { return layout().is(Node::SERVER); }
  bool is_scheduler() const { return layout().is(Node::SCHEDULER); }
  bool is_recovery() const { return layout().me.is_recovery; }
  int verbose() const { return verbose_; }

  std::string role_str() const {
    if (is_worker()) return "worker";
    if (is_server()) return "server";
    return is_scheduler() ? "scheduler" : "";
  }

  // Each group has one instance.
  int group_size() const { return 1; }
  int num_worker_instances() const { return num_workers(); }
  int num_server_instances() const { return num_servers(); }
  int GroupWorkerRankToInstanceID(int rank, int instance_idx) const {
    return WorkerRankToID(rank + instance_idx);
  }
  int GroupServerRankToInstanceID(int rank, int instance_idx) const {
    return ServerRankToID(rank + instance_idx);
  }
  int InstanceIDtoGroupRank(int id) const { return IDtoRank(id); }

 private:
  Postoffice() = default;

  static Postoffice* Instance(int index) {
    ext::detail::Require(index == 0, "this version has no instance groups, so the instance index must be 0");
    return Get();
  }

  const ext::detail::Layout& layout() const { return runtime_.layout(); }

  void Join(int customer_id, const ext::detail::StartOptions& options, bool do_barrier) {
    verbose_ = GetEnv("PS_VERBOSE", 0);
    preferred_rank_ = options.rank;
    runtime_.Start(customer_id, options);
    if (do_barrier) Barrier(customer_id, kScheduler + kServerGroup + kWorkerGroup);
  }

  ext::detail::Runtime& runtime_ = ext::detail::Runtime::Get();
  Van van_;
  Callback exit_callback_;
  std::atomic<int> verbose_{0};
  std::atomic<int> preferred_rank_{-1};
};

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_POSTOFFICE_H_
