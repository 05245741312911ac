// An app object's requests and incoming messages.
#ifndef PS_INTERNAL_CUSTOMER_H_
#define PS_INTERNAL_CUSTOMER_H_

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "ps/internal/message.h"
#include "ps/internal/van.h"

namespace ps {
inline namespace rs {

class Customer;
class Postoffice;

namespace ext {
namespace detail {

/// The customers that exist, by app and customer id.
class Customers {
 public:
  static Customers& Get() {
    static auto* const instance = new Customers;
    return *instance;
  }

  void Add(int app_id, int customer_id, Customer* customer) {
    const std::lock_guard<std::mutex> lock(mutex_);
    customers_[{app_id, customer_id}] = customer;
    added_.notify_all();
  }

  void Remove(int app_id, int customer_id, const Customer* customer) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = customers_.find({app_id, customer_id});
    if (found != customers_.end() && found->second == customer) customers_.erase(found);
  }

  Customer* Find(int app_id, int customer_id, int seconds) {
    std::unique_lock<std::mutex> lock(mutex_);
    const std::pair<int, int> ids(app_id, customer_id);
    const auto exists = [&] { return customers_.count(ids) > 0; };
    return added_.wait_for(lock, std::chrono::seconds(seconds), exists) ? customers_[ids] : nullptr;
  }

 private:
  std::mutex mutex_;
  std::condition_variable added_;
  std::map<std::pair<int, int>, Customer*> customers_;
};

/// Makes a copy of `handle` the handler for a `PSLITE_HANDLES_*`. It takes a `const Arrival&`.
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
  Customer(int app_id, int customer_id, const RecvHandle& recv_handle, Postoffice* /*postoffice*/ = nullptr)
      : Customer(app_id, customer_id, true) {
    ext::detail::Require(recv_handle != nullptr, "a customer needs a handle");
    // Requests and replies come on two threads.
    const auto one_at_a_time = std::make_shared<std::mutex>();
    const auto shared_handle = std::make_shared<RecvHandle>(recv_handle);
    const auto handle = [one_at_a_time, shared_handle](const ext::detail::Arrival& arrival) {
      const std::lock_guard<std::mutex> lock(*one_at_a_time);
      (*shared_handle)(ext::detail::MessageOf(arrival));
    };
    for (const int handles : {PSLITE_HANDLES_COMMANDS, PSLITE_HANDLES_REPLIES, PSLITE_HANDLES_DATA}) {
      ext::detail::SetHandler(handle_, handles, handle);
    }
  }

  Customer(int app_id, int customer_id, ext::detail::ForApp /*tag*/) : Customer(app_id, customer_id, false) {}

  Customer(const Customer&) = delete;
  Customer& operator=(const Customer&) = delete;

  ~Customer() {
    ext::detail::Customers::Get().Remove(app_id_, customer_id_, this);
    pslite_customer_free(handle_);
  }

  int app_id() const { return app_id_; }
  int customer_id() const { return customer_id_; }

  /// The timestamp for a request to a node or a group, which the caller then sends with `Van::Send`.
  int NewRequest(int recver) {
    int timestamp = 0;
    ext::detail::Check(pslite_customer_new_request(handle_, recver, &timestamp));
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

  /// Queues a copy of a message, as if it had arrived.
  void Accept(const Message& recved) {
    const pslite_message view = ext::detail::ViewOf(recved, recved.meta.sender);
    ext::detail::Check(pslite_customer_accept(handle_, &view));
  }

  /// For calls to the C ABI.
  pslite_customer* c_handle() const { return handle_; }

 private:
  Customer(int app_id, int customer_id, bool bare) : app_id_(app_id), customer_id_(customer_id) {
    const std::shared_ptr<pslite_node> node = ext::detail::Runtime::Get().node();
    ext::detail::Check(pslite_customer_new(node.get(), app_id, customer_id, bare, &handle_));
    ext::detail::Customers::Get().Add(app_id, customer_id, this);
  }

  int app_id_;
  int customer_id_;
  pslite_customer* handle_ = nullptr;
};

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_CUSTOMER_H_
