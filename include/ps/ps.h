// The whole C++ API: that of dmlc/ps-lite and of bytedance/ps-lite at once.
#ifndef PS_PS_H_
#define PS_PS_H_

#include <functional>
#include <string>
#include <type_traits>

#include "ps/base.h"
#include "ps/ext.h"
#include "ps/kv_app.h"
#include "ps/simple_app.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// The first argument of a start: a customer id, or from before those, the program's name or nothing.
/// Overloads would break `std::thread(ps::Start, ...)`.
struct StartingCustomer {
  template <typename Id, typename std::enable_if<std::is_convertible<const Id&, int>::value, int>::type = 0>
  StartingCustomer(const Id& customer_id) : id(static_cast<int>(customer_id)) {}
  StartingCustomer(const char* /*argv0*/ = nullptr) {}

  int id = 0;
};

}  // namespace detail
}  // namespace ext

// The job's sizes and the node's role come from the settings until the node has started. From then on they
// are cheap enough to ask for every message. A joint process answers as its server.
// In an elastic job `NumWorkers` stays the starting number, and `ext::WorkerRanks` has the current workers.
inline int NumWorkers() { return Postoffice::Get()->num_workers(); }
inline int NumServers() { return Postoffice::Get()->num_servers(); }
inline bool IsWorker() { return Postoffice::Get()->is_worker(); }
inline bool IsServer() { return Postoffice::Get()->is_server(); }
inline bool IsScheduler() { return Postoffice::Get()->is_scheduler(); }
/// The node's rank, which counts from 0 within each role. It is 0 until the node has started.
inline int MyRank() { return Postoffice::Get()->group_rank(); }

/// The role of this name. As in `DMLC_ROLE`, letter case, space, quotes and a comment do not matter.
inline Node::Role GetRole(const std::string& role_str) {
  const std::string name = ext::detail::Canonical("DMLC_ROLE", role_str.c_str());
  if (name == "worker") return Node::WORKER;
  if (name == "server") return Node::SERVER;
  if (name == "scheduler") return Node::SCHEDULER;
  if (name == "joint") return Node::JOINT;
  ext::detail::Throw({ext::ErrorKind::kConfig,
                      '"' + role_str + "\" is not a role; allowed: worker, server, scheduler or joint"});
}

/// Joins the job, and returns when every node has got as far.
inline void Start(ext::detail::StartingCustomer customer = {}, const char* argv0 = nullptr) {
  Postoffice::Get()->Start(customer.id, argv0, true);
}

/// Joins the job, and returns when it is complete and this node's links work.
inline void StartAsync(ext::detail::StartingCustomer customer = {}, const char* argv0 = nullptr) {
  Postoffice::Get()->Start(customer.id, argv0, false);
}

/// Joins the job in a role that need not be `DMLC_ROLE`. A rank of -1 is any.
inline void StartPS(int customer_id, Node::Role role, int rank, bool do_barrier,
                    const char* argv0 = nullptr) {
  Postoffice::Get()->Start(customer_id, role, rank, do_barrier, argv0);
}

/// Leaves the job. With the barrier it first waits for every other node to finalize or leave, and goes on
/// serving meanwhile. Only customer 0 ends the node, which can then be started again.
inline void Finalize(int customer_id, bool do_barrier = true) {
  Postoffice::FinalizeProcess(customer_id, do_barrier);
}

/// Leaves the job as `Finalize(customer_id, do_barrier)` does, but in a joint process `WORKER` and `SERVER`
/// each end only that half.
inline void Finalize(int customer_id, Node::Role role, bool do_barrier = true) {
  if (role == Node::JOINT) return Finalize(customer_id, do_barrier);
  (role == Node::WORKER ? Postoffice::GetWorker() : Postoffice::Get())->Finalize(customer_id, do_barrier);
}

/// The call from before customer ids, which is for customer 0.
template <typename Flag = bool, ext::detail::IfFlag<Flag> = 0>
void Finalize(const Flag& do_barrier = true) {
  Finalize(0, do_barrier);
}

/// Sets what `Finalize` of customer 0 calls last.
inline void RegisterExitCallback(const std::function<void()>& cb) {
  Postoffice::Get()->RegisterExitCallback(cb);
}

}  // namespace rs
}  // namespace ps

#endif  // PS_PS_H_
