// Commands: a number and a text, from any node to any other.
#ifndef PS_SIMPLE_APP_H_
#define PS_SIMPLE_APP_H_

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "ps/internal/message.h"
#include "ps/internal/postoffice.h"

namespace ps {
inline namespace rs {

/// A command, or the reply to one.
struct SimpleData {
  int head;
  std::string body;
  int sender;
  int timestamp;
  int customer_id;
  /// Which process of the sender's rank it is from. With it, a reply never reaches that one's replacement.
  uint32_t incarnation;
};

class SimpleApp;

namespace ext {
namespace detail {

/// The fields by which a reply finds its request, from a `SimpleData` or a `KVMeta`.
template <typename Request>
void DescribeReply(const Request& req, int app_id, pslite_meta* meta) {
  *meta = {};
  meta->peer = req.sender;
  meta->app = app_id;
  meta->customer = req.customer_id;
  meta->timestamp = req.timestamp;
  meta->incarnation = req.incarnation;
}

}  // namespace detail

/// Answers a command with an error, in place of `Response`. That request fails with `ErrorKind::kRejected`
/// and this reason, and the job goes on.
inline void Reject(SimpleApp* app, const SimpleData& req, const std::string& reason);

/// Waits as `app->Wait` does, but for no more than `seconds`. Returns false if the request goes on.
inline bool WaitFor(SimpleApp* app, int timestamp, double seconds);

}  // namespace ext

class SimpleApp {
 public:
  using Handle = std::function<void(const SimpleData& recved, SimpleApp* app)>;

  /// On a server or the scheduler, requests go to the app whose customer id is its app id.
  explicit SimpleApp(int app_id, int customer_id, Postoffice* postoffice = nullptr)
      : obj_(new Customer(app_id, customer_id, postoffice, ext::detail::ForApp())),
        postoffice_(postoffice != nullptr ? postoffice : Postoffice::Get()),
        routes_commands_(true) {}

  /// An app whose customer id is its app id.
  explicit SimpleApp(int app_id) : SimpleApp(app_id, app_id) {}

  SimpleApp(const SimpleApp&) = delete;
  SimpleApp& operator=(const SimpleApp&) = delete;

  /// Abandons the unfinished requests, and waits for a handler or callback that is running.
  virtual ~SimpleApp() { delete obj_; }

  /// Sends a command to a node or a group, and returns its timestamp.
  virtual int Request(int req_head, const std::string& req_body, int recv_id) {
    const int target = postoffice_->instance().TargetOf(recv_id);
    int timestamp = 0;
    ext::detail::Check(
        pslite_command(obj_->c_handle(), req_head, req_body.data(), req_body.size(), target, &timestamp));
    return timestamp;
  }

  /// Blocks until a request has finished, and its callback or response handler too. Throws if it has failed.
  virtual void Wait(int timestamp) { obj_->WaitRequest(timestamp); }

  /// Answers a command, at any time and from any thread.
  virtual void Response(const SimpleData& recv_req, const std::string& res_body = "") {
    pslite_message reply{};
    reply.meta = CommandReplyMeta(recv_req);
    reply.body = ext::detail::BytesOf(res_body);
    ext::detail::Check(pslite_respond(obj_->c_handle(), &reply, nullptr, nullptr));
  }

  /// Sets what is called for each command. Commands wait for it while the app has no handle for data either,
  /// and its node has not gone on to a barrier. Then they get an empty reply.
  virtual void set_request_handle(const Handle& request_handle) {
    SetHandle(&request_handle_, request_handle, PSLITE_HANDLES_COMMANDS);
  }

  /// Sets what is called for each reply to a command, on the thread of the callbacks.
  virtual void set_response_handle(const Handle& response_handle) {
    SetHandle(&response_handle_, response_handle, PSLITE_HANDLES_REPLIES);
  }

  virtual Customer* get_customer() { return obj_; }

 protected:
  /// For a subclass that makes `obj_` itself, and passes commands on to `Process`.
  SimpleApp() = default;

  /// Gives a command or a reply to its handle.
  virtual void Process(const Message& msg) {
    const Meta& meta = msg.meta;
    const SimpleData data{meta.head,      meta.body,        meta.sender,
                          meta.timestamp, meta.customer_id, meta.incarnation};
    std::unique_lock<std::mutex> lock(handles_mutex_);
    const std::shared_ptr<Handle> handle = meta.request ? request_handle_ : response_handle_;
    lock.unlock();
    if (handle) {
      (*handle)(data, this);
    } else if (meta.request) {
      Response(data);
    }
  }

  /// Ends all calls into the program. A subclass does this before it destroys what they use.
  void Close() {
    if (obj_ != nullptr) pslite_customer_close(obj_->c_handle());
  }

  Customer* obj_ = nullptr;
  Postoffice* postoffice_ = Postoffice::Get();

 private:
  friend void ext::Reject(SimpleApp* app, const SimpleData& req, const std::string& reason);
  friend bool ext::WaitFor(SimpleApp* app, int timestamp, double seconds);

  pslite_meta CommandReplyMeta(const SimpleData& req) const {
    pslite_meta meta;
    ext::detail::DescribeReply(req, obj_->app_id(), &meta);
    postoffice_->instance().Address(req.sender, &meta);
    meta.head = req.head;
    meta.command = true;
    return meta;
  }

  void SetHandle(std::shared_ptr<Handle>* slot, const Handle& handle, int handles) {
    ext::detail::Require(handle != nullptr, "the handle is empty");
    std::shared_ptr<Handle> replaced = std::make_shared<Handle>(handle);
    {
      const std::lock_guard<std::mutex> lock(handles_mutex_);
      slot->swap(replaced);
    }
    if (!routes_commands_) return;
    const auto process = [this](const ext::detail::Arrival& arrival) {
      Process(postoffice_->instance().MessageOf(arrival));
    };
    ext::detail::SetHandler(obj_->c_handle(), handles + PSLITE_WITH_INSTANCE_IDS, process);
  }

  bool routes_commands_ = false;
  std::mutex handles_mutex_;
  std::shared_ptr<Handle> request_handle_;
  std::shared_ptr<Handle> response_handle_;
};

inline void ext::Reject(SimpleApp* app, const SimpleData& req, const std::string& reason) {
  const pslite_meta meta = app->CommandReplyMeta(req);
  detail::Check(pslite_reject(app->obj_->c_handle(), &meta, reason.c_str()));
}

inline bool ext::WaitFor(SimpleApp* app, int timestamp, double seconds) {
  bool is_finished = false;
  detail::Check(pslite_wait_for(app->obj_->c_handle(), timestamp, seconds, &is_finished));
  return is_finished;
}

}  // namespace rs
}  // namespace ps

#endif  // PS_SIMPLE_APP_H_
