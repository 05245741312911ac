// Joining two lists of keys on several threads.
#ifndef PS_INTERNAL_PARALLEL_KV_MATCH_H_
#define PS_INTERNAL_PARALLEL_KV_MATCH_H_

#include <algorithm>
#include <atomic>
#include <vector>

#include "ps/internal/assign_op.h"
#include "ps/internal/shares.h"
#include "ps/sarray.h"

namespace ps {
inline namespace rs {

/// For each key in both lists, applies `op` to its `k` values in `dst_val` with those in `src_val`. Keys must
/// be sorted and distinct. `dst_val`, an `SArray` or a vector, is first resized to fit `dst_key`, with zeros.
/// Returns how many values have matched.
template <typename K, typename V, typename C>
size_t ParallelOrderedMatch(const SArray<K>& src_key, const SArray<V>& src_val, const SArray<K>& dst_key,
                            C* dst_val, int k = 1, AssignOp op = ASSIGN, int num_threads = 1) {
  const auto width = static_cast<size_t>(k);
  CHECK(k > 0 && src_key.size() * width == src_val.size())
      << src_val.size() << " values are not " << k << " for each of " << src_key.size() << " keys";
  const std::vector<size_t> bounds = ext::detail::Shares(dst_key.size(), num_threads);
  dst_val->resize(dst_key.size() * width);
  if (dst_key.empty()) return 0;
  std::atomic<size_t> total{0};
  ext::detail::InParallel(bounds.size() - 1, [&](size_t share) {
    size_t matched = 0;
    const K* source = std::lower_bound(src_key.begin(), src_key.end(), dst_key[bounds[share]]);
    for (size_t index = bounds[share]; index < bounds[share + 1]; ++index) {
      const K& key = dst_key.data()[index];
      while (source != src_key.end() && *source < key) ++source;
      if (source == src_key.end() || key < *source) continue;
      const V* from = src_val.data() + static_cast<size_t>(source - src_key.begin()) * width;
      V* to = dst_val->data() + index * width;
      for (size_t offset = 0; offset < width; ++offset) ext::detail::Assign(from[offset], op, to + offset);
      matched += width;
    }
    total += matched;
  });
  return total;
}

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_PARALLEL_KV_MATCH_H_
