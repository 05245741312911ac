// A program's own memory, which the library moves to huge pages when much passes through it.
#include <fstream>
#include <sstream>

#include "job.h"

namespace conformance {
namespace {

constexpr size_t kHugePage = 2 << 20;

/// The room of one huge page, as a mapping of its own.
Bytes Room() {
  Bytes around = Pages(3 * kHugePage);
  const size_t start = kHugePage - reinterpret_cast<uintptr_t>(around.data()) % kHugePage;
  Forbid(around.segment(0, start));
  Forbid(around.segment(start + kHugePage, around.size()));
  return around.segment(start, start + kHugePage);
}

/// A field of /proc/self/smaps, for the mapping that starts at `room`.
size_t BytesOf(const std::string& field, const Bytes& room) {
  std::ostringstream start;
  start << std::hex << reinterpret_cast<uintptr_t>(room.data()) << '-';
  std::ifstream mappings("/proc/self/smaps");
  std::string word;
  while (mappings >> word && word.find(start.str()) != 0) continue;
  while (mappings >> word && word != field + ":") continue;
  size_t kib = 0;
  EXPECT(static_cast<bool>(mappings >> kib));
  return kib << 10;
}

CASE(busy_memory_moves_to_huge_pages) {
  const size_t expected = Variant() == "off" ? 0 : kHugePage;
  RunNode(Store(), [&](Worker& worker) {
    const Bytes whole = Room(), declined = Room(), mostly_untouched = Room(), content = Pattern(kHugePage, 1);
    EXPECT_EQ(madvise(declined.data(), kHugePage, MADV_NOHUGEPAGE), 0);
    const Bytes touched = mostly_untouched.segment(0, kHugePage / 4);
    const Bytes mostly_zeros = Room(), shared = Room();
    const int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
    EXPECT(mmap(shared.data(), kHugePage, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED);
    for (const Bytes& vals : {touched, mostly_zeros.segment(0, touched.size()), shared, declined, whole})
      std::memcpy(vals.data(), content.data(), vals.size());
    for (int round = 0; round < 32 || BytesOf("AnonHugePages", whole) < expected; ++round) {
      for (const Bytes& vals : {touched, mostly_zeros, shared, declined, whole})
        worker.Wait(worker.ZPush({KeyOf(0)}, vals));
    }
    Linger();
    EXPECT_EQ(BytesOf("AnonHugePages", whole), expected);
    EXPECT_EQ(BytesOf("AnonHugePages", declined), 0);
    EXPECT_EQ(BytesOf("Rss", mostly_untouched), touched.size());
    EXPECT_EQ(BytesOf("Rss", mostly_zeros), touched.size());
    EXPECT_EQ(BytesOf("ShmemPmdMapped", shared), 0);
    EXPECT_SAME(whole, content);
  });
}

}  // namespace
}  // namespace conformance
