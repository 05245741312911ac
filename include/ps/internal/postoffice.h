// The node's start and end, and what it knows of the job.
#ifndef PS_INTERNAL_POSTOFFICE_H_
#define PS_INTERNAL_POSTOFFICE_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "ps/internal/env.h"
#include "ps/internal/joint.h"
#include "ps/internal/settings.h"
#include "ps/internal/van.h"
#include "ps/range.h"

/// Logs if `PS_VERBOSE` is at least `level`.
#define PS_VLOG(level) LOG_IF(INFO, (level) <= ::ps::Postoffice::Get()->verbose())

namespace ps {
inline namespace rs {

class Postoffice {
  using Runtime = ext::detail::Runtime;

 public:
  using Callback = std::function<void()>;

  /// Allowed at any time, and starts nothing. In the joint role it is the server.
  static Postoffice* Get() {
    static auto* const instance = new Postoffice(Runtime::Get(), 0);
    return instance;
  }

  /// An instance of the process's node, whatever its role. Only a joint process has two nodes to tell apart.
  static Postoffice* GetServer(int index = 0) { return Find(Runtime::Get(), index); }
  static Postoffice* GetWorker(int index = 0) {
    return Find(ext::detail::IsJoint() ? Runtime::OfJointWorker() : Runtime::Get(), index);
  }
  /// Null on any other node.
  static Postoffice* GetScheduler() { return Get()->is_scheduler() ? Get() : nullptr; }

  Van* van() { return &van_; }

  /// Joins the job in the role that `DMLC_ROLE` names. On a worker, each customer that calls it counts as one
  /// of `DMLC_NUM_WORKER`. One that finds the job complete shares the node's place, and runs no barrier here
  /// or in `Finalize`.
  void Start(int customer_id, const char* argv0, bool do_barrier) {
    if (ext::detail::IsJoint()) return Start(customer_id, Node::JOINT, -1, do_barrier, argv0);
    ext::detail::WasJoint() = false;
    Join(customer_id, {nullptr, -1}, do_barrier);
  }

  /// The same in a given role. A rank of -1 is any.
  void Start(int customer_id, Node::Role role, int rank, bool do_barrier, const char* /*argv0*/) {
    const char* const names[] = {"server", "worker", "scheduler"};
    if (!ext::detail::HasAnyStarted()) ext::detail::WasJoint() = role == Node::JOINT;
    const bool is_for_joint_worker = role == Node::WORKER && ext::detail::WasJoint();
    if (role != Node::JOINT && !is_for_joint_worker)
      return Join(customer_id, {names[role], rank}, do_barrier);
    // Only workers have further customers.
    const auto worker = [=] {
      Find(Runtime::OfJointWorker(), 0)->Join(customer_id, {"worker", rank}, do_barrier);
    };
    if (customer_id != 0 || is_for_joint_worker) return worker();
    ext::detail::StartJointly([=] { Get()->Join(customer_id, {"server", rank}, do_barrier); }, worker);
  }

  /// Customer 0 of instance 0 ends the node. It never throws: `docs/failures.md` says what a failed job means
  /// here.
  void Finalize(int customer_id, bool do_barrier = true) {
    if (instance_.index == 0 && runtime_.Finalize(customer_id, do_barrier)) CallExitCallback();
  }

  /// The same for the whole process, which in the joint role has two nodes.
  static void FinalizeProcess(int customer_id, bool do_barrier) {
    Postoffice* worker = GetWorker();
    if (worker == Get() || customer_id != 0) return worker->Finalize(customer_id, do_barrier);
    const ext::detail::Ended ended = ext::detail::FinalizeJointly(do_barrier);
    if (ended.worker) worker->CallExitCallback();
    if (ended.server) Get()->CallExitCallback();
  }

  /// Sets what `Finalize` of customer 0 calls last.
  void RegisterExitCallback(const Callback& cb) { exit_callback_ = cb; }

  /// Blocks until every node of the group has called it, each through one of its instances.
  void Barrier(int /*customer_id*/, int node_group) {
    // As in ps-lite, a group of one is no barrier, whoever asks.
    const auto found = layout().ids.find(node_group);
    const std::shared_ptr<pslite_node> node = runtime_.node();
    if (found != layout().ids.end() && found->second.size() <= static_cast<size_t>(group_size()) &&
        van_.IsReady())
      return;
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
    for (int& id : dead) id = layout().IdOf(id, 0);
    return dead;
  }

  /// Waits up to `timeout` seconds for the customer to be made. Null if it is not.
  Customer* GetCustomer(int app_id, int customer_id, int timeout = 0) const {
    return instance_.customers.Find(app_id, customer_id, timeout);
  }

  static int WorkerRankToID(int rank) { return 9 + 2 * rank; }
  static int ServerRankToID(int rank) { return 8 + 2 * rank; }
  static int IDtoRank(int id) { return id < 8 ? 0 : (id - 8) / 2; }

  int num_workers() const { return layout().workers; }
  int num_servers() const { return layout().servers; }
  /// Among instances.
  int my_rank() const { return group_rank() * group_size() + (is_scheduler() ? 0 : instance_.index); }
  /// Among nodes.
  int group_rank() const { return layout().rank; }
  /// The rank given to `Start`, or -1.
  int preferred_rank() const { return Lead()->preferred_rank_; }
  bool is_worker() const { return layout().is(Node::WORKER); }
  bool is_server() const { return layout().is(Node::SERVER); }
  bool is_scheduler() const { return layout().is(Node::SCHEDULER); }
  bool is_recovery() const { return instance_.self().is_recovery; }
  int verbose() const { return Lead()->verbose_; }

  std::string role_str() const {
    if (is_worker()) return "worker";
    if (is_server()) return "server";
    return is_scheduler() ? "scheduler" : "";
  }

  /// `DMLC_GROUP_SIZE`. A group is a node, and its rank is `MyRank()`.
  int group_size() const { return layout().instances; }
  int num_worker_instances() const { return num_workers() * group_size(); }
  int num_server_instances() const { return num_servers() * group_size(); }
  int GroupWorkerRankToInstanceID(int rank, int instance_idx) const {
    return layout().IdOf(WorkerRankToID(rank), instance_idx);
  }
  int GroupServerRankToInstanceID(int rank, int instance_idx) const {
    return layout().IdOf(ServerRankToID(rank), instance_idx);
  }
  int InstanceIDtoGroupRank(int id) const { return IDtoRank(layout().NodeOf(id)); }

  /// For calls to the C ABI.
  std::shared_ptr<pslite_node> c_handle() const { return runtime_.node(); }
  /// For the other headers.
  ext::detail::Instance& instance() const { return instance_; }

 private:
  Postoffice(Runtime& runtime, int index) : runtime_(runtime), instance_(runtime, index), van_(instance_) {}

  static Postoffice* Find(Runtime& runtime, int index) {
    if (index == 0 && &runtime == &Runtime::Get()) return Get();
    if (index == 0) {
      static auto* const joint_worker = new Postoffice(runtime, 0);
      return joint_worker;
    }
    ext::detail::Require(index > 0 && index < ext::detail::NumericSetting("DMLC_GROUP_SIZE"),
                         "an instance index must be below DMLC_GROUP_SIZE");
    static auto* const mutex = new std::mutex;
    static auto* const others = new std::map<std::pair<Runtime*, int>, Postoffice*>;
    const std::lock_guard<std::mutex> lock(*mutex);
    Postoffice*& office = (*others)[std::make_pair(&runtime, index)];
    if (office == nullptr) office = new Postoffice(runtime, index);
    return office;
  }

  void CallExitCallback() {
    // A copy, since the callback may register another.
    const Callback exit_callback = exit_callback_;
    if (exit_callback) exit_callback();
  }

  /// The instance that starts and ends the node.
  const Postoffice* Lead() const { return Find(runtime_, 0); }

  const ext::detail::Layout& layout() const { return runtime_.layout(); }

  void Join(int customer_id, const ext::detail::StartOptions& options, bool do_barrier) {
    if (instance_.index != 0) return;
    verbose_ = ext::detail::NumericSetting("PS_VERBOSE");
    preferred_rank_ = options.rank;
    const bool has_place = runtime_.Start(customer_id, options);
    // The others have long passed it when a replacement or a late customer comes.
    if (do_barrier && has_place && !is_recovery())
      Barrier(customer_id, kScheduler + kServerGroup + kWorkerGroup);
  }

  Runtime& runtime_;
  mutable ext::detail::Instance instance_;
  Van van_;
  Callback exit_callback_;
  std::atomic<int> verbose_{0};
  std::atomic<int> preferred_rank_{-1};
};

}  // namespace rs
}  // namespace ps

// Last, since it needs `Postoffice`. Programs expect both from either header.
#include "ps/internal/customer.h"

#endif  // PS_INTERNAL_POSTOFFICE_H_
