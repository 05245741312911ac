// The library's errors, and how they reach a program that is built with exceptions or without.
#ifndef PS_INTERNAL_ERROR_H_
#define PS_INTERNAL_ERROR_H_

#include <cstdlib>
#include <string>

#include "ps/base.h"
#include "ps/c_api.h"

namespace ps {
inline namespace rs {
namespace ext {

/// What went wrong. `ps/c_api.h` describes each kind, and later releases may add more.
enum class ErrorKind : pslite_status {
  kConfig = PSLITE_ERROR_CONFIG,
  kMisuse = PSLITE_ERROR_MISUSE,
  kJobFailed = PSLITE_ERROR_JOB_FAILED,
  kPeerLeft = PSLITE_ERROR_PEER_LEFT,
  kBadReply = PSLITE_ERROR_BAD_REPLY,
  kAbandoned = PSLITE_ERROR_ABANDONED,
  kSystem = PSLITE_ERROR_SYSTEM,
  kRejected = PSLITE_ERROR_REJECTED
};

/// What the library's calls throw. Under `-fno-exceptions` they log it and abort.
class Error : public dmlc::Error {
 public:
  Error(ErrorKind kind, const std::string& message) : dmlc::Error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

namespace detail {

[[noreturn]] inline void Throw(const Error& error) {
#ifdef __cpp_exceptions
  throw error;
#else
  pslite_log_last_words(error.what());
  std::abort();
#endif
}

inline Error LastError(pslite_status status) { return {static_cast<ErrorKind>(status), pslite_last_error()}; }

// Out of line, so that the checks are small enough to be inlined.
[[noreturn, gnu::cold, gnu::noinline]] inline void ThrowLastError(pslite_status status) {
  Throw(LastError(status));
}
[[noreturn, gnu::cold, gnu::noinline]] inline void ThrowMisuse(const char* message) {
  Throw(Error(ErrorKind::kMisuse, message));
}

inline void Check(pslite_status status) {
  if (status != PSLITE_OK) ThrowLastError(status);
}

inline void Require(bool condition, const char* message) {
  if (!condition) ThrowMisuse(message);
}

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_ERROR_H_
