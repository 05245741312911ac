// Sorting on several threads.
#ifndef PS_INTERNAL_PARALLEL_SORT_H_
#define PS_INTERNAL_PARALLEL_SORT_H_

#include <algorithm>
#include <functional>
#include <vector>

#include "ps/internal/shares.h"
#include "ps/sarray.h"

namespace ps {
inline namespace rs {

template <typename T, typename Fn = std::less<T>>
void ParallelSort(SArray<T>* arr, int num_threads = 2, const Fn& cmp = Fn()) {
  const std::vector<size_t> bounds = ext::detail::Shares(arr->size(), num_threads);
  const size_t shares = bounds.size() - 1;
  const auto start = [&](size_t share) { return arr->data() + bounds[std::min(share, shares)]; };
  ext::detail::InParallel(shares, [&](size_t share) { std::sort(start(share), start(share + 1), cmp); });
  for (size_t sorted = 1; sorted < shares; sorted *= 2) {
    ext::detail::InParallel((shares + sorted - 1) / (2 * sorted), [&](size_t pair) {
      const size_t first = 2 * sorted * pair;
      std::inplace_merge(start(first), start(first + sorted), start(first + 2 * sorted), cmp);
    });
  }
}

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_PARALLEL_SORT_H_
