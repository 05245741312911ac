// Stands in for dmlc-core's header, which MXNet puts first on the include path. It offers only what the two
// have in common, and keeps the two habits of that one which can break a build: its comparisons print their
// operands, and its CHECK is a bare `if`.
#ifndef DMLC_LOGGING_H_
#define DMLC_LOGGING_H_

#include <iostream>
#include <stdexcept>
#include <string>

#define CHECKS_PRINT_OPERANDS

namespace dmlc {
struct Error : std::runtime_error {
  explicit Error(const std::string& message) : std::runtime_error(message) {}
};
void InitLogging(const char* program);

struct LogMessageFatal {
  LogMessageFatal(const char* file, int line);
  ~LogMessageFatal() noexcept(false);
  std::ostream& stream();
};

template <typename A, typename B>
bool Same(const A& a, const B& b) {
  std::cerr << a << b;
  return a == b;
}
}  // namespace dmlc

#define LOG(severity) dmlc::LogMessageFatal(__FILE__, __LINE__).stream()
#define LOG_IF(severity, wanted) \
  if (wanted) LOG(severity)
#define CHECK(condition) LOG_IF(FATAL, !(condition))
#define CHECK_EQ(a, b) CHECK(dmlc::Same(a, b))
#define CHECK_NE CHECK_EQ
#define CHECK_LT CHECK_EQ
#define CHECK_LE CHECK_EQ
#define CHECK_GT CHECK_EQ
#define CHECK_GE CHECK_EQ
#define CHECK_NOTNULL(pointer) (pointer)

#endif  // DMLC_LOGGING_H_
