// Sending messages of a program's own making.
#ifndef PS_INTERNAL_VAN_H_
#define PS_INTERNAL_VAN_H_

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ps/internal/message.h"
#include "ps/internal/runtime.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// A view of the message, as from or to `peer`.
inline pslite_message ViewOf(const Message& message, int peer) {
  const Meta& meta = message.meta;
  Require(meta.control.empty(), "control messages are the library's own; use Barrier and Finalize");
  Require(message.data.size() <= 3, "a message has at most 3 arrays: keys, values and lengths");
  pslite_message view{};
  view.meta.peer = peer;
  view.meta.app = meta.app_id;
  view.meta.customer = meta.customer_id;
  view.meta.timestamp = meta.timestamp;
  view.meta.head = meta.head;
  view.meta.priority = meta.priority;
  view.meta.request = meta.request;
  view.meta.push = meta.push;
  view.meta.pull = meta.pull;
  view.meta.command = meta.simple_app;
  view.meta.arrays = static_cast<uint8_t>(message.data.size());
  pslite_bytes* const arrays[] = {&view.keys, &view.vals, &view.lens};
  for (size_t index = 0; index < message.data.size(); ++index) {
    RequireHostMemory(message.data[index]);
    *arrays[index] = BytesOf(message.data[index]);
    view.meta.types[index] =
        static_cast<uint8_t>(index < meta.data_type.size() ? meta.data_type[index] : OTHER);
  }
  view.body = BytesOf(meta.body);
  return view;
}

inline Message MessageOf(const Arrival& arrival) {
  const pslite_meta& from = arrival.meta();
  Message message;
  Meta& meta = message.meta;
  meta.sender = from.peer;
  meta.recver = Runtime::Get().layout().me.id;
  meta.app_id = from.app;
  meta.customer_id = from.customer;
  meta.timestamp = from.timestamp;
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

}  // namespace detail
}  // namespace ext

/// The node's way to its peers.
class Van {
 public:
  /// Queues a message for `meta.recver`, sharing its arrays. Returns the bytes of those and of its body.
  int Send(const Message& msg) {
    using namespace ext::detail;
    const std::shared_ptr<pslite_node> node = Runtime::Get().node();
    std::unique_ptr<Message> kept(new Message(msg));
    const pslite_message view = ViewOf(*kept, msg.meta.recver);
    Check(pslite_node_send(node.get(), &view, kept.release(), Delete<Message>));
    const size_t bytes = view.keys.size + view.vals.size + view.lens.size + view.body.size;
    return static_cast<int>(std::min<size_t>(bytes, std::numeric_limits<int>::max()));
  }

  const Node& my_node() const { return ext::detail::Runtime::Get().layout().me; }

  /// A new number each time.
  int GetTimestamp() { return static_cast<int>(timestamps_++ & std::numeric_limits<int>::max()); }

  /// Whether the node is in a running job.
  bool IsReady() const {
    const std::shared_ptr<pslite_node> node = ext::detail::Runtime::Get().node();
    return pslite_node_identity(node.get(), nullptr) == PSLITE_OK &&
           pslite_node_check(node.get()) == PSLITE_OK;
  }

  /// The transports of the node's links, such as "shm" or "shm+tcp". "none" while it has no link.
  std::string GetType() const {
    std::set<std::string> transports;
    const auto note = [](void* found, const pslite_link* link) noexcept {
      static_cast<std::set<std::string>*>(found)->insert(link->transport);
    };
    ext::detail::Check(pslite_node_links(ext::detail::Runtime::Get().node().get(), note, &transports));
    std::string type;
    for (const std::string& transport : transports) type.append(type.empty() ? "" : "+").append(transport);
    return type.empty() ? "none" : type;
  }

 private:
  std::atomic<unsigned> timestamps_{0};
};

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_VAN_H_
