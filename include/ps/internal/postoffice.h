// The class through which a program starts and ends its node, and asks about the job.
#ifndef PS_INTERNAL_POSTOFFICE_H_
#define PS_INTERNAL_POSTOFFICE_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "ps/internal/env.h"
#include "ps/internal/settings.h"
#include "ps/internal/van.h"
#include "ps/range.h"

/// Logs if `PS_VERBOSE` is at least `level`.
#define PS_VLOG(level) LOG_IF(INFO, (level) <= ::ps::Postoffice::Get()->verbose())

namespace ps {
inline namespace rs {

namespace ext {
namespace detail {

/// Admits only what is no customer id. An overload for `bool` would make an id of a type other than `int`
/// ambiguous. Old releases of MXNet pass an atomic.
template <typename T>
using IfFlag = typename std::enable_if<std::is_same<typename std::remove_cv<T>::type, bool>::value ||
                                           std::is_same<T, std::atomic<bool>>::value,
                                       int>::type;

}  // namespace detail
}  // namespace ext

class Postoffice {
  using Runtime = ext::detail::Runtime;

 public:
  using Callback = std::function<void()>;

  /// The process's first instance, which in the joint role is the server's. Allowed at any time, and starts
  /// nothing.
  static Postoffice* Get() {
    static auto* const instance = new Postoffice(false, 0);
    return instance;
  }

  /// An instance of the process's node, whatever its role. Only a joint process has two nodes to tell apart.
  static Postoffice* GetServer(int index = 0) { return Find(false, index); }
  static Postoffice* GetWorker(int index = 0) {
    return Find(pslite_runtime_is_joint(Runtime::Get().handle()), index);
  }
  /// The scheduler's instance, or null on any other node.
  static Postoffice* GetScheduler() { return Get()->is_scheduler() ? Get() : nullptr; }

  Van* van() { return &van_; }

  /// Joins the job in the role that `DMLC_ROLE` names. On a worker, each customer that calls it counts as one
  /// of `DMLC_NUM_WORKER`. One that finds the job complete shares the node's place, and runs no barrier here
  /// or in `Finalize`.
  void Start(int customer_id, const char* /*argv0*/, bool do_barrier) {
    StartAs(customer_id, PSLITE_ROLE_FROM_SETTINGS, -1, do_barrier);
  }

  /// Joins the job in a role that need not be `DMLC_ROLE`. A rank of -1 is any.
  void Start(int customer_id, Node::Role role, int rank, bool do_barrier, const char* /*argv0*/) {
    StartAs(customer_id, role, rank, do_barrier);
  }

  /// Ends a customer's part. Customer 0 of instance 0 ends the node. It never throws: `docs/failures.md` says
  /// what a failed job means here.
  void Finalize(int customer_id, bool do_barrier = true) {
    if (pslite_instance_finalize(&instance_.handle, customer_id, do_barrier)) CallExitCallback();
  }

  /// Ends a customer's part. Customer 0 ends the process's node, or in the joint role both.
  static void FinalizeProcess(int customer_id, bool do_barrier) {
    const pslite_ended ended = pslite_runtime_finalize(Runtime::Get().handle(), customer_id, do_barrier);
    if (ended.joint_worker) Find(true, 0)->CallExitCallback();
    if (ended.main_node) Get()->CallExitCallback();
  }

  /// Sets what `Finalize` of customer 0 calls last.
  void RegisterExitCallback(const Callback& cb) { exit_callback_ = cb; }

  /// Blocks until every node of the group has called it, each through one of its instances. A single argument
  /// is the group, as it was before customer ids. An overload would break passing it to `std::bind`.
  void Barrier(int customer_id, int node_group = Meta::kEmpty) {
    const int group = node_group == Meta::kEmpty ? customer_id : node_group;
    ext::detail::Check(pslite_instance_barrier(&instance_.handle, group));
  }

  /// The ids in a group, or one id by itself. Of an elastic job's workers, a group has those at the time of
  /// the call.
  const std::vector<int>& GetNodeIDs(int node_id) const {
    if (layout().is_elastic) return instance_.CurrentIds(node_id);
    const auto& ids = layout().ids;
    const auto found = ids.find(node_id);
    if (found != ids.end()) return found->second;
    ext::detail::Require(!ids.empty(), "the node has not been started");
    ext::detail::Throw({ext::ErrorKind::kMisuse, "the job has no node " + std::to_string(node_id)});
  }

  /// The keys of each server, by rank.
  const std::vector<Range>& GetServerKeyRanges() const { return layout().key_ranges; }

  /// The nodes that have been silent for `t` seconds. The scheduler watches all others, and they watch it.
  std::vector<int> GetDeadNodes(int t = 60) const {
    if (t <= 0 || layout().ids.empty()) return {};
    std::vector<int> dead(layout().MaxNodes());
    size_t count = 0;
    ext::detail::Check(pslite_instance_silent(&instance_.handle, static_cast<uint32_t>(t), dead.data(),
                                              dead.size(), &count));
    dead.resize(count);
    return dead;
  }

  /// Waits up to `timeout` seconds for the customer to be made. Null if it is not.
  Customer* GetCustomer(int app_id, int customer_id, int timeout = 0) const {
    return instance_.customers.Find(app_id, customer_id, timeout);
  }

  // The calls from before customer ids.
  void Start(const char* argv0, bool do_barrier) { Start(0, argv0, do_barrier); }
  template <typename Flag = bool, ext::detail::IfFlag<Flag> = 0>
  void Finalize(const Flag& do_barrier = true) {
    Finalize(0, do_barrier);
  }
  Customer* GetCustomer(int app_id) const { return GetCustomer(app_id, app_id); }

  int num_workers() const { return layout().workers; }
  int num_servers() const { return layout().servers; }
  /// The rank among the instances of this role.
  int my_rank() const { return group_rank() * group_size() + (is_scheduler() ? 0 : instance_.handle.index); }
  /// The rank among the nodes of this role.
  int group_rank() const { return layout().rank; }
  /// The rank given to `Start`, or -1.
  int preferred_rank() const { return pslite_instance_preferred_rank(&instance_.handle); }
  bool is_worker() const { return layout().role == Node::WORKER; }
  bool is_server() const { return layout().role == Node::SERVER; }
  bool is_scheduler() const { return layout().role == Node::SCHEDULER; }
  bool is_recovery() const { return instance_.self().is_recovery; }
  int verbose() const { return Verbosity(); }

  std::string role_str() const {
    if (is_worker()) return "worker";
    if (is_server()) return "server";
    return is_scheduler() ? "scheduler" : "";
  }

  /// `DMLC_GROUP_SIZE`. A group is a node, and its rank is `MyRank()`.
  int group_size() const { return layout().instances; }
  int num_worker_instances() const { return num_workers() * group_size(); }
  int num_server_instances() const { return num_servers() * group_size(); }

  // ps-lite's public conversions between ranks and ids. They are inline, since handlers use them for every
  // message.
  static int WorkerRankToID(int rank) { return 9 + 2 * rank; }
  static int ServerRankToID(int rank) { return 8 + 2 * rank; }
  static int IDtoRank(int id) { return id < 8 ? 0 : (id - 8) / 2; }
  int GroupWorkerRankToInstanceID(int rank, int instance_idx) const {
    return WorkerRankToID(rank * group_size() + instance_idx);
  }
  int GroupServerRankToInstanceID(int rank, int instance_idx) const {
    return ServerRankToID(rank * group_size() + instance_idx);
  }
  int InstanceIDtoGroupRank(int id) const { return IDtoRank(id) / group_size(); }

  /// The node, for calls to the C ABI.
  std::shared_ptr<pslite_node> c_handle() const { return instance_.node(); }
  /// What the other headers need of this instance.
  ext::detail::Instance& instance() const { return instance_; }

 private:
  Postoffice(bool is_joint_worker, int index) : instance_(is_joint_worker, index), van_(instance_) {}

  static Postoffice* Find(bool is_joint_worker, int index) {
    if (index == 0 && !is_joint_worker) return Get();
    if (index == 0) {
      static auto* const joint_worker = new Postoffice(true, 0);
      return joint_worker;
    }
    ext::detail::Require(index > 0 && index < ext::detail::NumericSetting("DMLC_GROUP_SIZE"),
                         "an instance index must be below DMLC_GROUP_SIZE");
    static auto* const mutex = new std::mutex;
    static auto* const others = new std::map<std::pair<bool, int>, Postoffice*>;
    const std::lock_guard<std::mutex> lock(*mutex);
    Postoffice*& found = (*others)[std::make_pair(is_joint_worker, index)];
    if (found == nullptr) found = new Postoffice(is_joint_worker, index);
    return found;
  }

  void CallExitCallback() {
    // A copy, since the callback may register another.
    const Callback exit_callback = exit_callback_;
    if (exit_callback) exit_callback();
  }

  /// `PS_VERBOSE`, as it was at the latest start, or else when it was first asked for.
  static std::atomic<int>& Verbosity() {
    static std::atomic<int> level{ext::detail::NumericSetting("PS_VERBOSE")};
    return level;
  }

  void StartAs(int customer_id, int role, int rank, bool do_barrier) {
    Verbosity() = ext::detail::NumericSetting("PS_VERBOSE");
    ext::detail::Check(pslite_instance_start(&instance_.handle, customer_id, role, rank, do_barrier));
  }

  const ext::detail::Layout& layout() const { return instance_.layout(); }

  mutable ext::detail::Instance instance_;
  Van van_;
  Callback exit_callback_;
};

}  // namespace rs
}  // namespace ps

// Included last, since it needs `Postoffice`. Programs expect both classes from either header.
#include "ps/internal/customer.h"

#endif  // PS_INTERNAL_POSTOFFICE_H_
