// CHECK and LOG for programs that get them through ps/ps.h.
// The guard is dmlc-core's, so a program that has both copies sees only one.
#ifndef DMLC_LOGGING_H_
#define DMLC_LOGGING_H_

#include <assert.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "./base.h"

#define DMLC_THROW_EXCEPTION noexcept(false)

namespace dmlc {

/// What a failed check throws. It has dmlc-core's name and layout, so code built with either can catch it.
struct Error : std::runtime_error {
  explicit Error(const std::string& message) : std::runtime_error(message) {}
};

}  // namespace dmlc

#if DMLC_USE_GLOG

#include <glog/logging.h>

namespace dmlc {
inline void InitLogging(const char* program) { google::InitGoogleLogging(program); }
}  // namespace dmlc

#else

namespace dmlc {
// One module may also hold dmlc-core's classes of these names, laid out differently. This namespace keeps
// the linker from merging the two.
inline namespace pslite_rs {

inline void InitLogging(const char* /*program*/) {}

/// Collects the text of one log line.
class LogLine {
 public:
  LogLine(const char* file, int line) : file_(file), line_(line) {}
  std::ostream& stream() { return text_; }

 protected:
  // The clock is read last, so that operands still see the caller's errno.
  std::string Stamped() const {
    const std::time_t now = std::time(nullptr);
    std::tm local = std::tm();
    localtime_r(&now, &local);
    char stamp[16];
    std::string line(stamp, std::strftime(stamp, sizeof stamp, "[%T] ", &local));
    return line.append(file_).append(":").append(std::to_string(line_)).append(": ").append(text_.str());
  }

  // One write, because the nodes of a job and their threads often share a terminal.
  static void Print(std::string line) {
    line.push_back('\n');
    std::cerr.write(line.data(), static_cast<std::streamsize>(line.size()));
  }

 private:
  const char* file_;
  int line_;
  std::ostringstream text_;
};

/// Prints its line at the end of the statement.
class LogMessage : public LogLine {
 public:
  LogMessage(const char* file, int line) : LogLine(file, line) {}
  ~LogMessage() { Print(Stamped()); }
};

/// Prints its line at the end of the statement, then throws it.
class LogMessageFatal : public LogLine {
 public:
  LogMessageFatal(const char* file, int line) : LogLine(file, line) {}
  [[noreturn]] ~LogMessageFatal() noexcept(false) {
    const std::string line = Stamped();
    Print(line);
#if DMLC_LOG_FATAL_THROW
    throw Error(line);
#else
    std::abort();
#endif
  }
};

/// Turns a chain of `<<` into void, to match the other arm of a `?:`.
struct LogMessageVoidify {
  void operator&(std::ostream& /*line*/) const {}
};

/// CHECK_NOTNULL as a function, so that its argument is evaluated once.
template <typename Pointer>
Pointer CheckNotNull(Pointer&& pointer, const char* text, const char* file, int line) {
  if (pointer == nullptr) LogMessageFatal(file, line).stream() << "Check failed: " << text << " is null";
  return std::forward<Pointer>(pointer);
}

}  // namespace pslite_rs
}  // namespace dmlc

#define LOG_INFO ::dmlc::LogMessage(__FILE__, __LINE__)
#define LOG_WARNING LOG_INFO
#define LOG_ERROR LOG_INFO
#define LOG_FATAL ::dmlc::LogMessageFatal(__FILE__, __LINE__)
#define LOG_QFATAL LOG_FATAL

#define LOG(severity) LOG_##severity.stream()
#define LOG_IF(severity, wanted) \
  !(wanted) ? static_cast<void>(0) : ::dmlc::LogMessageVoidify() & LOG(severity)

// As in ps-lite, these three filter nothing.
#define LG LOG(INFO)
#define VLOG(level) LOG(INFO)
#define LOG_EVERY_N(severity, period) LOG(severity)

// Unlike an `if`, a `for` cannot capture the caller's `else`.
#define CHECK(condition)                                                              \
  for (bool dmlc_has_failed = !(condition); dmlc_has_failed; dmlc_has_failed = false) \
  ::dmlc::LogMessageFatal(__FILE__, __LINE__).stream() << "Check failed: " #condition " "

// Operands are not printed: BytePS compares map iterators, which have no `<<`.
#define CHECK_EQ(a, b) CHECK((a) == (b))
#define CHECK_NE(a, b) CHECK((a) != (b))
#define CHECK_LT(a, b) CHECK((a) < (b))
#define CHECK_LE(a, b) CHECK((a) <= (b))
#define CHECK_GT(a, b) CHECK((a) > (b))
#define CHECK_GE(a, b) CHECK((a) >= (b))
#define CHECK_NOTNULL(pointer) ::dmlc::CheckNotNull((pointer), #pointer, __FILE__, __LINE__)

// Under NDEBUG the D forms are still compiled, but never evaluated.
#ifdef NDEBUG
#define DFATAL ERROR
#define LOG_DFATAL LOG_ERROR
#define DLOG_IF(severity, wanted) LOG_IF(severity, false && (wanted))
#define DCHECK(condition) CHECK(true || (condition))
#else
#define DFATAL FATAL
#define LOG_DFATAL LOG_FATAL
#define DLOG_IF(severity, wanted) LOG_IF(severity, wanted)
#define DCHECK(condition) CHECK(condition)
#endif

#define DLOG(severity) DLOG_IF(severity, true)
#define DCHECK_EQ(a, b) DCHECK((a) == (b))
#define DCHECK_NE(a, b) DCHECK((a) != (b))
#define DCHECK_LT(a, b) DCHECK((a) < (b))
#define DCHECK_LE(a, b) DCHECK((a) <= (b))
#define DCHECK_GT(a, b) DCHECK((a) > (b))
#define DCHECK_GE(a, b) DCHECK((a) >= (b))

#endif  // DMLC_USE_GLOG
#endif  // DMLC_LOGGING_H_
