// Values whose every byte can be checked, and memory in which a stray access is a crash.
#ifndef TESTS_CONFORMANCE_DATA_H_
#define TESTS_CONFORMANCE_DATA_H_

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <vector>

#include "expect.h"

namespace conformance {

using Bytes = ps::SArray<char>;
using Keys = ps::SArray<ps::Key>;
using Lens = ps::SArray<int>;
using Pairs = ps::KVPairs<char>;
using Ints = std::vector<int>;

// The library copies small values at the call, sends medium ones from where they are, and sends large ones in
// pieces or lets the peer fetch them.
constexpr int kSmall = 24;
constexpr int kMedium = 20'000;
constexpr int kLarge = (3 << 19) + 8;
constexpr int kSizes[] = {kSmall, kMedium, kLarge};

/// Bytes that depend on the seed and on their offset.
Bytes Pattern(size_t size, uint64_t seed);

Bytes Concatenated(const std::vector<Bytes>& parts);

Pairs PairsOf(const Keys& keys, const Bytes& vals, const Lens& lens = {});

/// A view of fresh pages. They are never unmapped, so that nothing else can get their addresses.
Bytes Pages(size_t size);

Bytes PagesHolding(const Bytes& content);

/// From now on, touching these pages is a crash or a failed system call.
inline void Forbid(const Bytes& pages) { EXPECT_EQ(mprotect(pages.data(), pages.size(), PROT_NONE), 0); }

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_DATA_H_
