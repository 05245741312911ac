// What workers and servers exchange.
#ifndef PS_INTERNAL_KV_PAIRS_H_
#define PS_INTERNAL_KV_PAIRS_H_

#include "ps/base.h"
#include "ps/internal/bridge.h"
#include "ps/sarray.h"

namespace ps {
inline namespace rs {

/// Keys and their values. Copies share the arrays.
template <typename Val>
struct KVPairs {
  /// In any order, and repeats are allowed. A request is copied first unless each server's keys are together.
  SArray<Key> keys;
  /// The values of all keys, one key's after another's.
  SArray<Val> vals;
  /// How many values each key has. Empty if all have equally many.
  SArray<int> lens;
  int priority = 0;
};

/// Who has asked what. A copy is all that `Response` needs.
struct KVMeta {
  int cmd = 0;
  bool push = false;
  bool pull = false;
  /// The worker's node id, which counts nodes and not instances.
  int sender = 0;
  int timestamp = 0;
  int customer_id = 0;
  /// The request's priority, which its reply gets too.
  int priority = 0;

  // Fields of bytedance/ps-lite.
  /// The first key.
  Key key = 0;
  /// The bytes pushed, or those that a pull from this server alone has room for.
  int val_len = 0;
  /// Always 0: a worker's addresses are not given out.
  uint64_t addr = 0;
  int option = 0;

  /// Which process of the sender's rank it is from. With it, a reply never reaches that one's replacement.
  uint32_t incarnation = 0;
};

namespace ext {
namespace detail {

template <typename Val>
pslite_pairs PairsOf(const SArray<Key>& keys, const SArray<Val>& vals, const SArray<int>& lens) {
  RequirePlain(keys);
  RequirePlain(lens);
  return {keys.data(), keys.size(), vals.data(),   vals.size() * sizeof(Val),
          lens.data(), lens.size(), MemoryOf(vals)};
}

/// Whether the library copies the pairs before the call returns, so that nothing need keep them.
inline bool IsCopied(const pslite_pairs& pairs) {
  return IsPlain(pairs.memory) &&
         pairs.key_count * sizeof(Key) + pairs.val_bytes + pairs.len_count * sizeof(int) <=
             PSLITE_COPIED_BYTES;
}

/// Whether an array owns nothing, and so keeps no memory alive while it is queued.
template <typename V>
bool IsView(const SArray<V>& array) {
  return array.ptr().use_count() == 0;
}

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_KV_PAIRS_H_
