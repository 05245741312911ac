// The joint role: a worker and a server in one process.
#ifndef PS_INTERNAL_JOINT_H_
#define PS_INTERNAL_JOINT_H_

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <string>
#include <thread>

#include "ps/internal/runtime.h"
#include "ps/internal/settings.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// Whether the latest start was in the joint role.
inline std::atomic<bool>& WasJoint() {
  static std::atomic<bool> was_joint{false};
  return was_joint;
}

inline bool HasAnyStarted() { return Runtime::Get().has_started() || Runtime::OfJointWorker().has_started(); }

/// Outside a job, whether `DMLC_ROLE` says so.
inline bool IsJoint() { return HasAnyStarted() ? WasJoint().load() : Setting("DMLC_ROLE") == "joint"; }

/// Runs both starts at once, since each waits for the other. The first to fail ends the other, and is thrown.
inline void StartJointly(const std::function<void()>& server, const std::function<void()>& worker) {
  std::atomic<int> starting{2};
  std::atomic<bool> has_failed{false};
  std::exception_ptr failure;
  const auto run = [&](const std::function<void()>& start, Runtime& other) {
    try {
      start();
      --starting;
    } catch (const std::exception& error) {
      --starting;
      if (has_failed.exchange(true)) return;
      failure = std::current_exception();
      // The other may be too early in its start to be failed.
      do {
        pslite_node_die(other.node().get(), error.what());
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      } while (starting > 0);
    }
  };
  std::thread beside([&] { run(worker, Runtime::Get()); });
  run(server, Runtime::OfJointWorker());
  beside.join();
  if (failure) std::rethrow_exception(failure);
}

/// Which nodes a call has ended.
struct Ended {
  bool worker;
  bool server;
};

inline Ended FinalizeJointly(bool do_barrier) {
  Ended ended{false, false};
  if (Runtime::Get().is_inherited()) return ended;
  std::function<void()> first = [&] { ended.worker = Runtime::OfJointWorker().Finalize(0, do_barrier); };
  std::function<void()> last = [&] { ended.server = Runtime::Get().Finalize(0, do_barrier); };
  if (!do_barrier) {
    // What the worker has queued may be for the server.
    first();
    last();
    return ended;
  }
  // Each waits for the other, and for its own handlers and callbacks apart from its caller.
  if (pslite_node_is_calling(Runtime::OfJointWorker().node().get())) first.swap(last);
  std::thread beside(first);
  last();
  beside.join();
  return ended;
}

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_JOINT_H_
