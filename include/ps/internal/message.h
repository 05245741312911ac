// Nodes and messages as programs see them: the fields of every ps-lite dialect. This is not the wire format.
#ifndef PS_INTERNAL_MESSAGE_H_
#define PS_INTERNAL_MESSAGE_H_

#include <stdint.h>

#include <algorithm>
#include <array>
#include <limits>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

#include "ps/sarray.h"

namespace ps {
inline namespace rs {

enum DataType { CHAR, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT, DOUBLE, OTHER };
constexpr const char* DataTypeName[] = {"CHAR",   "INT8",   "INT16",  "INT32", "INT64",  "UINT8",
                                        "UINT16", "UINT32", "UINT64", "FLOAT", "DOUBLE", "OTHER"};

/// Whether `V`, without const and volatile, is `W`.
template <typename V, typename W>
constexpr bool SameType() {
  return std::is_same<W, typename std::remove_cv<V>::type>::value;
}

namespace ext {
namespace detail {

// The position of `V` among the candidates, or their number.
template <typename V>
constexpr int TypeIndex() {
  return 0;
}
template <typename V, typename Candidate, typename... Rest>
constexpr int TypeIndex() {
  return SameType<V, Candidate>() ? 0 : 1 + TypeIndex<V, Rest...>();
}

// Before C++17, only a template's static member can be defined in a header.
template <typename Owner>
struct HasEmpty {
  /// The value of a field that has not been set.
  static const int kEmpty = std::numeric_limits<int>::max();
};
template <typename Owner>
const int HasEmpty<Owner>::kEmpty;

inline std::string IdText(int id) { return id == HasEmpty<void>::kEmpty ? "?" : std::to_string(id); }

}  // namespace detail
}  // namespace ext

/// The tag of an element type. As in ps-lite, plain `char` is OTHER.
template <typename V>
constexpr DataType GetDataType() {
  return static_cast<DataType>(INT8 + ext::detail::TypeIndex<V, int8_t, int16_t, int32_t, int64_t, uint8_t,
                                                             uint16_t, uint32_t, uint64_t, float, double>());
}

namespace ext {
namespace detail {

/// The tag that values of type `V` travel with. Unlike `GetDataType`, it knows `long long` as a number.
template <typename V>
constexpr DataType ValueTypeOf() {
  return SameType<V, long long>() ? INT64 : SameType<V, unsigned long long>() ? UINT64 : GetDataType<V>();
}

}  // namespace detail
}  // namespace ext

/// One member of a job.
struct Node : ext::detail::HasEmpty<Node> {
  enum Role { SERVER, WORKER, SCHEDULER, JOINT };

  Role role = SERVER;
  int id = kEmpty;
  int customer_id = 0;
  std::string hostname;
  int port = kEmpty;
  /// Whether it replaces a node that died.
  bool is_recovery = false;

  // Fields of the vans of bytedance/ps-lite, for programs that name them.
  int num_ports = 0;
  std::array<int, 32> ports = {{}};
  std::array<int, 32> dev_types = {{}};
  std::array<int, 32> dev_ids = {{}};
  char endpoint_name[64] = {};
  size_t endpoint_name_len = 0;
  int aux_id = -1;

  std::string DebugString() const {
    const char* const roles[] = {"server", "worker", "scheduler", "joint"};
    std::ostringstream out;
    out << "role=" << roles[role];
    if (id != kEmpty) out << ", id=" << id;
    out << ", ip=" << hostname << ", port=" << ext::detail::IdText(port) << ", is_recovery=" << is_recovery;
    return out.str();
  }

  /// Such as "W[9]". H is the scheduler.
  std::string ShortDebugString() const {
    const std::string letter(1, "SWHJ"[role]);
    return id == kEmpty ? letter : letter + '[' + std::to_string(id) + ']';
  }
};

/// The part of a message that is addressed to the library and not to an app.
struct Control {
  enum Command {
    EMPTY,
    TERMINATE,
    ADD_NODE,
    BARRIER,
    ACK,
    HEARTBEAT,
    BOOTSTRAP,
    ADDR_REQUEST,
    ADDR_RESOLVED,
    INSTANCE_BARRIER
  };

  Command cmd = EMPTY;
  std::vector<Node> node;
  int barrier_group = 0;
  uint64_t msg_sig = 0;

  bool empty() const { return cmd == EMPTY; }

  std::string DebugString() const {
    if (empty()) return std::string();
    const char* const commands[] = {"EMPTY",         "TERMINATE",       "ADD_NODE",  "BARRIER",
                                    "ACK",           "HEARTBEAT",       "BOOTSTRAP", "ADDR_REQUEST",
                                    "ADDR_RESOLVED", "INSTANCE_BARRIER"};
    std::ostringstream out;
    out << "cmd=" << commands[cmd];
    if (barrier_group != 0) out << ", barrier_group=" << barrier_group;
    if (msg_sig != 0) out << ", msg_sig=" << msg_sig;
    for (const Node& member : node) out << ", node={" << member.DebugString() << '}';
    return out.str();
  }
};

/// Everything in a message but its arrays.
struct Meta : ext::detail::HasEmpty<Meta> {
  int sender = kEmpty;
  int recver = kEmpty;
  int app_id = kEmpty;
  int customer_id = kEmpty;
  /// Pairs a reply with its request.
  int timestamp = kEmpty;
  /// The app's own number: a SimpleApp's `head`, or a push's or pull's `cmd`.
  int head = kEmpty;
  /// Higher goes first.
  int priority = 0;
  /// Which process of the sender's rank it is from. With it, a reply never reaches that one's replacement.
  uint32_t incarnation = 0;
  bool request = false;
  bool push = false;
  bool pull = false;
  bool simple_app = false;
  std::string body;
  Control control;

  /// One tag for each array.
  std::vector<DataType> data_type;
  /// The bytes of all arrays, or the largest `int` if they are more.
  int data_size = 0;

  // Fields of bytedance/ps-lite. The devices are those of the values.
  uint64_t key = 0;
  uint64_t addr = 0;
  int val_len = 0;
  int option = 0;
  int sid = 0;
  DeviceType src_dev_type = UNK;
  int src_dev_id = -1;
  DeviceType dst_dev_type = UNK;
  int dst_dev_id = -1;

  std::string DebugString() const {
    using ext::detail::IdText;
    std::ostringstream out;
    out << IdText(sender) << " => " << IdText(recver) << ": request=" << request
        << ", timestamp=" << IdText(timestamp);
    if (control.empty()) {
      out << ", app_id=" << IdText(app_id) << ", customer_id=" << IdText(customer_id)
          << ", simple_app=" << simple_app << ", push=" << push << ", pull=" << pull
          << ", head=" << IdText(head);
    } else {
      out << ", control={" << control.DebugString() << '}';
    }
    if (!body.empty()) out << ", body=" << body;
    const char* separator = ", data_type=";
    for (const DataType type : data_type) {
      out << separator << DataTypeName[type];
      separator = "+";
    }
    return out.str();
  }
};

/// What one node sends to another. The arrays of a push or pull are keys, values and, optionally, lengths.
struct Message {
  Meta meta;
  std::vector<SArray<char>> data;

  /// Adds an array, sharing its storage.
  template <typename V>
  void AddData(const SArray<V>& array) {
    CHECK(meta.data_type.size() == data.size()) << "a message's arrays must all be added through AddData";
    const bool is_values = data.size() == 1;
    data.emplace_back(array);
    meta.data_type.push_back(GetDataType<V>());
    const size_t bytes = static_cast<size_t>(meta.data_size) + data.back().size();
    meta.data_size = static_cast<int>(std::min<size_t>(bytes, std::numeric_limits<int>::max()));
    if (!is_values) return;
    meta.src_dev_type = array.src_device_type_;
    meta.src_dev_id = array.src_device_id_;
    meta.dst_dev_type = array.dst_device_type_;
    meta.dst_dev_id = array.dst_device_id_;
  }

  std::string DebugString() const {
    std::string text = meta.DebugString();
    for (const SArray<char>& array : data) text.append(" ").append(array.DebugString());
    return text;
  }
};

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_MESSAGE_H_
