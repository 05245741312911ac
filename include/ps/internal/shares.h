// Dividing an array among threads.
#ifndef PS_INTERNAL_SHARES_H_
#define PS_INTERNAL_SHARES_H_

#include <algorithm>
#include <future>
#include <vector>

#include "ps/base.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// The bounds of equal shares of `size` elements: one for each thread, or fewer where a thread would not pay.
inline std::vector<size_t> Shares(size_t size, int threads) {
  CHECK(threads > 0) << "the number of threads is " << threads;
  const size_t worth_a_thread = 1 << 14;
  const size_t count = std::max<size_t>(1, std::min(static_cast<size_t>(threads), size / worth_a_thread));
  std::vector<size_t> bounds;
  for (size_t share = 0; share <= count; ++share) bounds.push_back(size * share / count);
  return bounds;
}

/// Calls `work` with each number below `count`, all at once. It throws what one of them has thrown.
template <typename Work>
void InParallel(size_t count, const Work& work) {
  std::vector<std::future<void>> others;
  for (size_t number = 1; number < count; ++number)
    others.push_back(std::async(std::launch::async, work, number));
  work(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_SHARES_H_
