// The process's node, which `Postoffice`, `Van` and the apps share. In the joint role there are two.
#ifndef PS_INTERNAL_RUNTIME_H_
#define PS_INTERNAL_RUNTIME_H_

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>
#include <vector>

#include "ps/internal/bridge.h"
#include "ps/internal/layout.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// What `StartPS` says in place of the environment.
struct StartOptions {
  const char* role;
  int rank;
};

class Runtime {
 public:
  /// Never destroyed, since apps are deleted during static destruction.
  static Runtime& Get() {
    static auto* const instance = new Runtime;
    return *instance;
  }

  /// The worker of a joint process. `Get` is its server.
  static Runtime& OfJointWorker() {
    static auto* const instance = new Runtime;
    return *instance;
  }

  /// Whether `Start` has been called, and `Finalize` has not ended the node since.
  bool has_started() const { return starter_ != 0; }

  /// Whether this is a forked child of the node's process, in which any lock may be held for ever.
  bool is_inherited() const {
    const pid_t starter = starter_;
    return starter != 0 && starter != getpid();
  }

  /// Whether the node is in a running job.
  bool is_ready() {
    if (is_inherited()) return false;
    const std::shared_ptr<pslite_node> handle = node();
    return pslite_node_identity(handle.get(), nullptr) == PSLITE_OK &&
           pslite_node_check(handle.get()) == PSLITE_OK;
  }

  /// The node that has started, or that the next `Start` will start.
  std::shared_ptr<pslite_node> node() {
    RequireOwn();
    const std::lock_guard<std::mutex> lock(mutex_);
    return NodeLocked();
  }

  /// All zeros before the first start.
  const Layout& layout() {
    const Layout* layout = layout_.load(std::memory_order_acquire);
    return layout != nullptr ? *layout : FindLayout();
  }

  /// Returns whether the customer has a place of its own in barriers.
  bool Start(int customer_id, const StartOptions& options) {
    RequireOwn();
    std::unique_lock<std::mutex> lock(mutex_);
    const std::shared_ptr<pslite_node> node = NodeLocked();
    if (customers_.empty()) {
      Check(pslite_node_govern_process(node.get()));
      layout_ = nullptr;
      starter_ = getpid();
    }
    if (!customers_.insert(customer_id).second) return true;
    Lookup lookup{options.role, options.rank == -1 ? "" : std::to_string(options.rank), ""};
    lock.unlock();
    lookup.exported_rank = Get().exported_rank();

    bool shares_place = false;
    const pslite_status status = pslite_node_start_customer(node.get(), Lookup::Find, &lookup, &shares_place);
    if (status == PSLITE_OK) {
      if (this == &Get()) ExportRank(layout().rank);
      if (!shares_place) return true;
      // It has no part to end later, and a program need not finalize it.
      pslite_node_finish_customer(node.get(), false);
      lock.lock();
      if (customer_id != 0) customers_.erase(customer_id);
      return false;
    }
    const std::string message = pslite_last_error();
    lock.lock();
    customers_.erase(customer_id);
    if (customers_.empty()) starter_ = 0;
    if (pslite_node_check(node.get()) != PSLITE_OK) Retire(node);
    throw Error(static_cast<ErrorKind>(status), message);
  }

  /// Returns whether this has ended the node.
  bool Finalize(int customer_id, bool do_barrier) {
    if (is_inherited()) return false;
    std::unique_lock<std::mutex> lock(mutex_);
    const std::shared_ptr<pslite_node> node = node_;
    const bool is_member = customer_id == 0 ? !customers_.empty() : customers_.erase(customer_id) > 0;
    lock.unlock();
    if (!is_member) return false;
    // The library has logged a failure, and sees to the exit status.
    if (customer_id != 0) {
      pslite_node_finish_customer(node.get(), do_barrier);
      return false;
    }
    if (pslite_node_finalize(node.get(), do_barrier) == PSLITE_ERROR_MISUSE) return false;
    lock.lock();
    return Retire(node);
  }

 private:
  struct Lookup {
    const char* role;
    std::string rank;
    std::string exported_rank;

    static const char* Find(void* context, const char* name) noexcept {
      const Lookup& self = *static_cast<const Lookup*>(context);
      if (self.role != nullptr && strcmp(name, "DMLC_ROLE") == 0) return self.role;
      const char* value = Environment::Get()->find(name);
      if (strcmp(name, "DMLC_RANK") != 0) return value;
      if (!self.rank.empty()) return self.rank.c_str();
      // The rank in an earlier job is no request for this one.
      return value != nullptr && self.exported_rank == value ? nullptr : value;
    }
  };

  Runtime() = default;

  void RequireOwn() const {
    Require(!is_inherited(), "this process was forked from a node, and cannot use its parent's job");
  }

  const std::shared_ptr<pslite_node>& NodeLocked() {
    if (!node_) {
      pslite_node* node = nullptr;
      Check(pslite_node_new(PSLITE_ABI_VERSION, &node));
      node_.reset(node, pslite_node_free);
    }
    return node_;
  }

  bool Retire(const std::shared_ptr<pslite_node>& node) {
    if (node_ != node) return false;
    node_.reset();
    customers_.clear();
    starter_ = 0;
    return true;
  }

  std::string exported_rank() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return exported_rank_;
  }

  void ExportRank(int rank) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const std::string text = std::to_string(rank);
    const char* present = getenv("DMLC_RANK");
    if (present != nullptr && text == present) return;
    exported_rank_ = text;
    setenv("DMLC_RANK", text.c_str(), 1);
  }

  // Not left to `Start`, since a handler may run, and ask, before that has returned.
  const Layout& FindLayout() {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (const Layout* layout = layout_) return *layout;
    pslite_identity identity;
    if (!node_ || pslite_node_identity(node_.get(), &identity) != PSLITE_OK) return unstarted_;
    layouts_.emplace_back(new Layout(node_.get(), identity));
    layout_ = layouts_.back().get();
    return *layouts_.back();
  }

  std::mutex mutex_;
  std::shared_ptr<pslite_node> node_;
  std::unordered_set<int> customers_;
  /// The process in which there are customers, or 0.
  std::atomic<pid_t> starter_{0};
  std::string exported_rank_;
  std::atomic<const Layout*> layout_{nullptr};
  std::vector<std::unique_ptr<Layout>> layouts_;
  const Layout unstarted_;
};

[[noreturn]] inline void AbortFor(const char* where, const char* what) noexcept {
  const std::string reason = std::string(where) + " threw: " + what;
  Runtime& runtime = Runtime::Get().is_ready() ? Runtime::Get() : Runtime::OfJointWorker();
  if (!runtime.is_ready() || pslite_node_die(runtime.node().get(), reason.c_str()) != PSLITE_OK) {
    LOG(ERROR) << reason;
  }
  abort();
}

/// Runs the program's code on a thread of the library. As in ps-lite, an exception there aborts the process,
/// but the other nodes are told why first.
template <typename Code>
void RunForLibrary(const char* where, Code&& code) noexcept {
  try {
    std::forward<Code>(code)();
  } catch (const Error& error) {
    if (!pslite_process_is_exiting()) AbortFor(where, error.what());
  } catch (const std::exception& error) {
    AbortFor(where, error.what());
  } catch (...) {
    AbortFor(where, "an object that is no std::exception");
  }
}

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_RUNTIME_H_
