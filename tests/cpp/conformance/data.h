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
inline Bytes Pattern(size_t size, uint64_t seed) {
  Bytes bytes(size + 8);
  for (size_t offset = 0; offset < size; offset += 8) {
    const uint64_t product = ((seed + 1) * 0x1'0000'01B3 + offset) * 0x9E37'79B9'7F4A'7C15;
    const uint64_t word = product ^ (product >> 29);
    std::memcpy(bytes.data() + offset, &word, 8);
  }
  return bytes.segment(0, size);
}

inline Bytes Concatenated(const std::vector<Bytes>& parts) {
  Bytes whole;
  for (const Bytes& part : parts) whole.append(part);
  return whole;
}

inline Pairs PairsOf(const Keys& keys, const Bytes& vals, const Lens& lens = {}) {
  Pairs pairs;
  pairs.keys = keys;
  pairs.vals = vals;
  pairs.lens = lens;
  return pairs;
}

/// A view of fresh pages. They are never unmapped, so that nothing else can get their addresses.
inline Bytes Pages(size_t size) {
  void* start =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  EXPECT(start != MAP_FAILED);
  return {static_cast<char*>(start), size};
}

inline Bytes PagesHolding(const Bytes& content) {
  Bytes pages = Pages(content.size());
  std::memcpy(pages.data(), content.data(), content.size());
  return pages;
}

/// From now on, touching these pages is a crash or a failed system call.
inline void Forbid(const Bytes& pages) { EXPECT_EQ(mprotect(pages.data(), pages.size(), PROT_NONE), 0); }

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_DATA_H_
