// Build switches and small helpers that ps-lite programs expect from dmlc.
// The guard is dmlc-core's, so a program that has both copies sees only one.
#ifndef DMLC_BASE_H_
#define DMLC_BASE_H_

#include <inttypes.h>
#include <sys/types.h>

#include <string>
#include <vector>

// 1 hands every logging macro over to glog.
#ifndef DMLC_USE_GLOG
#define DMLC_USE_GLOG 0
#endif

// 0 makes a failed check abort in place of throwing dmlc::Error.
#ifndef DMLC_LOG_FATAL_THROW
#ifdef __cpp_exceptions
#define DMLC_LOG_FATAL_THROW 1
#else
#define DMLC_LOG_FATAL_THROW 0
#endif
#endif

// These change nothing here. They exist because programs test them.
#ifndef DMLC_USE_CXX11
#define DMLC_USE_CXX11 1
#endif
#ifndef DMLC_USE_HDFS
#define DMLC_USE_HDFS 0
#endif
#ifndef DMLC_USE_PS
#define DMLC_USE_PS 0
#endif
#ifndef DMLC_USE_S3
#define DMLC_USE_S3 0
#endif

// Deleting the copies suppresses the moves too.
#ifndef DISALLOW_COPY_AND_ASSIGN
#define DISALLOW_COPY_AND_ASSIGN(Class) \
  Class(const Class&) = delete;         \
  void operator=(const Class&) = delete
#endif

namespace dmlc {

/// The address of the first element, or null if there is none.
template <typename T>
T* BeginPtr(std::vector<T>& items) {
  return items.empty() ? nullptr : items.data();
}
template <typename T>
const T* BeginPtr(const std::vector<T>& items) {
  return items.empty() ? nullptr : items.data();
}
inline char* BeginPtr(std::string& text) { return text.empty() ? nullptr : &text.front(); }
inline const char* BeginPtr(const std::string& text) { return text.empty() ? nullptr : text.data(); }

}  // namespace dmlc

#endif  // DMLC_BASE_H_
