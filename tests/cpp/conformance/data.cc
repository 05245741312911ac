#include "data.h"

namespace conformance {

Bytes Pattern(size_t size, uint64_t seed) {
  Bytes bytes(size + 8);
  for (size_t offset = 0; offset < size; offset += 8) {
    const uint64_t product = ((seed + 1) * 0x1'0000'01B3 + offset) * 0x9E37'79B9'7F4A'7C15;
    const uint64_t word = product ^ (product >> 29);
    std::memcpy(bytes.data() + offset, &word, 8);
  }
  return bytes.segment(0, size);
}

Bytes Concatenated(const std::vector<Bytes>& parts) {
  Bytes whole;
  for (const Bytes& part : parts) whole.append(part);
  return whole;
}

Pairs PairsOf(const Keys& keys, const Bytes& vals, const Lens& lens) {
  Pairs pairs;
  pairs.keys = keys;
  pairs.vals = vals;
  pairs.lens = lens;
  return pairs;
}

Bytes Pages(size_t size) {
  void* start =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  EXPECT(start != MAP_FAILED);
  return {static_cast<char*>(start), size};
}

Bytes PagesHolding(const Bytes& content) {
  Bytes pages = Pages(content.size());
  std::memcpy(pages.data(), content.data(), content.size());
  return pages;
}

}  // namespace conformance
