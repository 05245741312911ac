// What a `Postoffice`, its `Van` and its customers share.
#ifndef PS_INTERNAL_INSTANCE_H_
#define PS_INTERNAL_INSTANCE_H_

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "ps/internal/message.h"
#include "ps/internal/runtime.h"

namespace ps {
inline namespace rs {

class Customer;

namespace ext {
namespace detail {

/// The customers that exist, by app and customer id.
class Customers {
 public:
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

using NodeHandle = std::unique_ptr<pslite_node, void (*)(pslite_node*)>;

/// One of a node's `DMLC_GROUP_SIZE` instances. They share the node's links.
struct Instance {
  Instance(bool is_joint_worker, int index)
      : handle{Runtime::Get().handle(), is_joint_worker, static_cast<uint8_t>(index)},
        layouts(Runtime::Get().layouts(is_joint_worker)) {}

  /// The node that has started, or that the next `Start` will start.
  NodeHandle node() const {
    pslite_node* found = nullptr;
    Check(pslite_instance_node(&handle, &found));
    return {found, pslite_node_free};
  }

  /// The layout of the latest job. Until that is complete, it is the one that the settings describe.
  const Layout& layout() const {
    if (const Layout* known = layouts.current.load(std::memory_order_acquire)) return *known;
    pslite_instance_find_layout(&handle);
    const Layout* found = layouts.current;
    return found != nullptr ? *found : Layout::FromSettings(handle.is_joint_worker);
  }

  const Node& self() const { return layout().self(handle.index); }

  /// The ids that a group, or one id, stands for now. Programs keep references to the list, so each different
  /// one is kept for good.
  const std::vector<int>& CurrentIds(int id_or_group) const {
    std::vector<int> ids(layout().MaxNodes() * layout().instances);
    size_t count = 0;
    Check(pslite_instance_members(&handle, id_or_group, ids.data(), ids.size(), &count));
    ids.resize(count);
    static auto* const mutex = new std::mutex;
    static auto* const known = new std::set<std::vector<int>>;
    const std::lock_guard<std::mutex> lock(*mutex);
    return *known->insert(ids).first;
  }

  /// Directs a message, whose `request` is set, to an id or a group.
  void Address(int id, pslite_meta* meta) const { Check(pslite_instance_address(&handle, id, meta)); }

  /// What the C ABI calls the target of a request.
  int TargetOf(int id) const {
    pslite_meta meta{};
    meta.request = true;
    Address(id, &meta);
    return meta.peer;
  }

  /// A view of a message to its `recver`, who is named by the id of an instance.
  static pslite_message ViewOf(const Message& message) {
    const Meta& meta = message.meta;
    Require(meta.control.empty(), "control messages are the library's own; use Barrier and Finalize");
    Require(message.data.size() <= 3, "a message has at most 3 arrays: keys, values and lengths");
    pslite_message view{};
    view.meta.peer = meta.recver;
    // A program from before customer ids names its app in `customer_id`, and has no flag for a pull.
    const bool has_app_id = meta.app_id != Meta::kEmpty;
    view.meta.app = has_app_id ? meta.app_id : meta.customer_id;
    view.meta.customer = meta.customer_id;
    view.meta.timestamp = meta.timestamp;
    view.meta.incarnation = meta.incarnation;
    view.meta.head = meta.head;
    view.meta.priority = meta.priority;
    view.meta.request = meta.request;
    view.meta.push = meta.push;
    view.meta.pull = meta.pull || (!has_app_id && !meta.push && !meta.simple_app);
    view.meta.command = meta.simple_app;
    view.meta.arrays = static_cast<uint8_t>(message.data.size());
    pslite_bytes* const arrays[] = {&view.keys, &view.vals, &view.lens};
    for (size_t index = 0; index < message.data.size(); ++index) {
      if (index == 1) {
        view.memory = MemoryOf(message.data[index]);
        TellDestination(message.data[index], &view.meta);
      } else {
        RequirePlain(message.data[index]);
      }
      *arrays[index] = BytesOf(message.data[index]);
      view.meta.types[index] =
          static_cast<uint8_t>(index < meta.data_type.size() ? meta.data_type[index] : OTHER);
    }
    view.body = BytesOf(meta.body);
    return view;
  }

  /// The message for a handler that was set with `PSLITE_WITH_INSTANCE_IDS`.
  Message MessageOf(const Arrival& arrival) const {
    const pslite_meta& from = arrival.meta();
    Message message;
    Meta& meta = message.meta;
    meta.sender = from.peer;
    meta.recver = self().id;
    meta.app_id = from.app;
    meta.customer_id = from.customer;
    meta.timestamp = from.timestamp;
    meta.incarnation = from.incarnation;
    meta.head = from.head;
    meta.priority = from.priority;
    meta.request = from.request;
    meta.push = from.push;
    meta.pull = from.pull;
    meta.simple_app = from.command;
    meta.body = arrival.body();
    for (size_t index = 0; index < from.arrays; ++index) {
      message.AddData(arrival.array(index));
      meta.data_type.back() = static_cast<DataType>(std::min<int>(from.types[index], OTHER));
    }
    return message;
  }

  const pslite_instance handle;
  const Layouts& layouts;
  Customers customers;
};

}  // namespace detail
}  // namespace ext

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_INSTANCE_H_
