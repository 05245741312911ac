// An app object's requests and incoming messages.
#ifndef PS_INTERNAL_CUSTOMER_H_
#define PS_INTERNAL_CUSTOMER_H_

#include <functional>
#include <memory>
#include <mutex>

#include "ps/internal/message.h"
#include "ps/internal/postoffice.h"

namespace ps {
inline namespace rs {

namespace ext {
namespace detail {

/// Makes a copy of `handle` the handler for a `PSLITE_HANDLES_*`. It takes an `Arrival&&`.
template <typename Handle>
void SetHandler(pslite_customer* customer, int handles, const Handle& handle) {
  const auto call = [](void* context, const pslite_received* received) noexcept {
    RunForLibrary("a handler", [&] { (*static_cast<Handle*>(context))(Arrival(*received)); });
  };
  Check(pslite_customer_set_handler(customer, handles, call, new Handle(handle), Delete<Handle>));
}

/// Asks for a customer whose app sets handlers for itself.
struct ForApp {};

}  // namespace detail
}  // namespace ext

/// Counts the replies to an app's requests, and hands it what arrives.
class Customer {
 public:
  using RecvHandle = std::function<void(const Message& recved)>;

  /// `recv_handle` gets every request and reply, one at a time. A reply counts once it has returned.
  Customer(int app_id, int customer_id, const RecvHandle& recv_handle, Postoffice* postoffice = nullptr)
      : Customer(app_id, customer_id, postoffice, true) {
    ext::detail::Require(recv_handle != nullptr, "a customer needs a handle");
    // Requests and replies come on two threads.
    const auto one_at_a_time = std::make_shared<std::mutex>();
    const auto shared_handle = std::make_shared<RecvHandle>(recv_handle);
    const auto handle = [this, one_at_a_time, shared_handle](const ext::detail::Arrival& arrival) {
      const std::lock_guard<std::mutex> lock(*one_at_a_time);
      (*shared_handle)(instance_.MessageOf(arrival));
    };
    for (const int handles : {PSLITE_HANDLES_COMMANDS, PSLITE_HANDLES_REPLIES, PSLITE_HANDLES_DATA}) {
      ext::detail::SetHandler(handle_, handles + PSLITE_WITH_INSTANCE_IDS, handle);
    }
  }

  /// A customer whose id is its app id.
  Customer(int id, const RecvHandle& recv_handle) : Customer(id, id, recv_handle) {}

  Customer(int app_id, int customer_id, Postoffice* postoffice, ext::detail::ForApp /*tag*/)
      : Customer(app_id, customer_id, postoffice, false) {}

  Customer(const Customer&) = delete;
  Customer& operator=(const Customer&) = delete;

  ~Customer() {
    instance_.customers.Remove(app_id_, customer_id_, this);
    pslite_customer_free(handle_);
  }

  int id() const { return app_id_; }
  int app_id() const { return app_id_; }
  int customer_id() const { return customer_id_; }

  /// The timestamp for a request to a node or a group, which the caller then sends with `Van::Send`.
  int NewRequest(int recver) {
    int timestamp = 0;
    ext::detail::Check(pslite_customer_new_request(handle_, instance_.TargetOf(recver), &timestamp));
    return timestamp;
  }

  /// Blocks until the request has finished, and throws if it has failed.
  void WaitRequest(int timestamp) { ext::detail::Check(pslite_wait(handle_, timestamp)); }

  /// The replies counted. A finished request keeps its count until some thousands more are made.
  int NumResponse(int timestamp) {
    uint32_t count = 0;
    ext::detail::Check(pslite_customer_responses(handle_, timestamp, &count));
    return static_cast<int>(count);
  }

  /// Counts replies that will never come.
  void AddResponse(int timestamp, int num = 1) {
    ext::detail::Require(num >= 0, "a negative number of responses cannot be added");
    ext::detail::Check(pslite_customer_add_responses(handle_, timestamp, static_cast<uint32_t>(num)));
  }

  /// Queues a copy of a message, as if it had arrived. Throws if its sender is no node of the job.
  void Accept(const Message& recved) {
    pslite_message view = ext::detail::Instance::ViewOf(recved);
    instance_.Address(recved.meta.sender, &view.meta);
    ext::detail::Check(pslite_customer_accept(handle_, &view));
  }

  /// The customer, for calls to the C ABI.
  pslite_customer* c_handle() const { return handle_; }

 private:
  Customer(int app_id, int customer_id, Postoffice* postoffice, bool bare)
      : instance_((postoffice != nullptr ? postoffice : Postoffice::Get())->instance()),
        app_id_(app_id),
        customer_id_(customer_id) {
    ext::detail::Check(pslite_customer_new_instance(instance_.node().get(), app_id, customer_id,
                                                    instance_.handle.index, bare, &handle_));
    instance_.customers.Add(app_id, customer_id, this);
  }

  ext::detail::Instance& instance_;
  int app_id_;
  int customer_id_;
  pslite_customer* handle_ = nullptr;
};

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_CUSTOMER_H_
