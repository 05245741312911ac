// Keys and the ids of node groups.
#ifndef PS_BASE_H_
#define PS_BASE_H_

// More than this file needs: ps-lite's headers bring all of these in, and its programs rely on that.
#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <functional>
#include <iostream>
#include <limits>
#include <memory>
#include <mutex>
#include <queue>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "ps/internal/utils.h"

#if defined(USE_KEY32) && USE_KEY32
#error "pslite_rs has 64-bit keys only: build without USE_KEY32"
#endif

namespace ps {
// A process may also hold a copy of ps-lite, whose symbols must not bind to ours.
inline namespace rs {

using Key = uint64_t;
constexpr Key kMaxKey = std::numeric_limits<Key>::max();

/// Groups of nodes. A sum of these names their union.
constexpr int kScheduler = 1;
constexpr int kServerGroup = 2;
constexpr int kWorkerGroup = 4;

}  // namespace rs
}  // namespace ps

#endif  // PS_BASE_H_
