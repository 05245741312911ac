// A server's own memory for the values that workers push.
#ifndef PS_INTERNAL_RECV_BUFFERS_H_
#define PS_INTERNAL_RECV_BUFFERS_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "ps/internal/bridge.h"
#include "ps/internal/kv_pairs.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// Values are copied just before the handler's call, so a push never overwrites one that is being handled.
template <typename Val>
class RecvBuffers {
 public:
  void Add(int worker, const SArray<Key>& keys, SArray<Val> vals) {
    Require(!keys.empty(), "a receive buffer needs a key");
    RequireHostMemory(vals);
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto start = reinterpret_cast<uintptr_t>(vals.data());
    lowest_ = std::min<uintptr_t>(lowest_, start);
    highest_ = std::max<uintptr_t>(highest_, start + vals.size() * sizeof(Val));
    std::swap(buffers_[std::make_pair(worker, keys[0])], vals);
    has_any_ = true;
  }

  /// Whether a later push may overwrite these values. To be quick, it also says so between two buffers.
  bool MayOverwrite(const SArray<Val>& vals) const {
    const auto start = reinterpret_cast<uintptr_t>(vals.data());
    return start < highest_ && start + vals.size() * sizeof(Val) > lowest_;
  }

  /// Moves pushed values to their buffer, if they have one.
  void Land(int worker, KVPairs<Val>* pushed) {
    if (!has_any_ || pushed->keys.empty()) return;
    std::unique_lock<std::mutex> lock(mutex_);
    const auto found = buffers_.find(std::make_pair(worker, pushed->keys[0]));
    if (found == buffers_.end()) return;
    const SArray<Val> buffer = found->second;
    lock.unlock();
    const size_t count = pushed->vals.size();
    CHECK(count <= buffer.size()) << "node " << worker << " pushed " << count << " values for key "
                                  << pushed->keys[0] << ", whose receive buffer has room for "
                                  << buffer.size();
    std::copy(pushed->vals.begin(), pushed->vals.end(), buffer.data());
    pushed->vals = buffer.segment(0, count);
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<int, Key>, SArray<Val>> buffers_;
  std::atomic<bool> has_any_{false};
  std::atomic<uintptr_t> lowest_{UINTPTR_MAX};
  std::atomic<uintptr_t> highest_{0};
};

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_RECV_BUFFERS_H_
