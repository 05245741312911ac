// A span of keys or indices.
#ifndef PS_RANGE_H_
#define PS_RANGE_H_

#include <stdint.h>

#include "ps/internal/utils.h"

namespace ps {
inline namespace rs {

/// The integers from `begin` up to, but without, `end`.
class Range {
 public:
  Range() = default;
  Range(uint64_t begin, uint64_t end) : begin_(begin), size_(end - begin) {}

  uint64_t begin() const { return begin_; }
  uint64_t end() const { return begin_ + size_; }
  uint64_t size() const { return size_; }

 private:
  uint64_t begin_ = 0;
  uint64_t size_ = 0;
};

}  // namespace rs
}  // namespace ps

#endif  // PS_RANGE_H_
