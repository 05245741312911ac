// Sending messages of a program's own making.
#ifndef PS_INTERNAL_VAN_H_
#define PS_INTERNAL_VAN_H_

#include <algorithm>
#include <atomic>
#include <functional>
#include <limits>
#include <memory>
#include <set>
#include <string>

#include "ps/internal/error_handler.h"
#include "ps/internal/instance.h"

namespace ps {
inline namespace rs {

/// Sends a program's own messages, and knows the node's links.
class Van {
 public:
  using ErrHandle = std::function<void(void* data, ErrorCode code, std::string reason)>;

  explicit Van(const ext::detail::Instance& instance) : instance_(instance) {}

  /// Queues a message for `meta.recver`, sharing its arrays. Returns the bytes of those and of its body.
  int Send(const Message& msg) {
    using namespace ext::detail;
    std::unique_ptr<Message> kept(new Message(msg));
    const pslite_message view = Instance::ViewOf(*kept);
    Check(pslite_instance_send(&instance_.handle, &view, kept.release(), Delete<Message>));
    const size_t bytes = view.keys.size + view.vals.size + view.lens.size + view.body.size;
    return static_cast<int>(std::min<size_t>(bytes, std::numeric_limits<int>::max()));
  }

  const Node& my_node() const { return instance_.self(); }

  /// Gives a new number each time.
  int GetTimestamp() { return static_cast<int>(timestamps_++ & std::numeric_limits<int>::max()); }

  /// Whether the node is in a running job.
  bool IsReady() const { return pslite_instance_is_ready(&instance_.handle); }

  /// The transports of the node's links, such as "shm" or "shm+tcp". "none" while it has no link.
  std::string GetType() const {
    std::set<std::string> transports;
    const auto note = [](void* found, const pslite_link* link) noexcept {
      static_cast<std::set<std::string>*>(found)->insert(link->transport);
    };
    ext::detail::Check(pslite_node_links(instance_.node().get(), note, &transports));
    std::string type;
    for (const std::string& transport : transports) type.append(type.empty() ? "" : "+").append(transport);
    return type.empty() ? "none" : type;
  }

  /// Lets RDMA, and for GPU memory CUDA IPC, send from this memory and pull into it without a copy.
  /// Call `ext::UnpinMemory` before the memory is freed.
  void PinMemory(void* addr, size_t length, bool gpu, int /*numa_or_gpu_index*/ = 0) {
    ext::detail::Require(addr != nullptr || length == 0, "the memory to pin is null");
    const ext::detail::NodeHandle node = instance_.node();
    ext::detail::Check(gpu ? pslite_node_pin_gpu(node.get(), addr, length)
                           : pslite_node_set_pinned(node.get(), addr, length, true));
  }

  /// Sets the process's one error handler, which `ext::SetErrorHandler` also sets. `data` is this van.
  void set_err_handle(const ErrHandle& handle) {
    if (!handle) return ext::SetErrorHandler(nullptr);
    ext::SetErrorHandler([this, handle](const ext::Error& error) {
      ErrorCode code = PS_ERR_OTHER;
      if (error.kind() == ext::ErrorKind::kJobFailed) code = PS_ERR_CONNECTION_RESET;
      if (error.kind() == ext::ErrorKind::kPeerLeft) code = PS_ERR_NOT_CONNECTED;
      handle(this, code, error.what());
    });
  }

 private:
  const ext::detail::Instance& instance_;
  std::atomic<unsigned> timestamps_{0};
};

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_VAN_H_
