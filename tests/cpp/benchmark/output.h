// Making and printing text.
#ifndef BENCHMARK_OUTPUT_H_
#define BENCHMARK_OUTPUT_H_

#include <cerrno>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <string>
#include <system_error>

namespace benchmark {

/// `printf` into a string.
__attribute__((format(printf, 1, 2))) inline std::string Format(const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int length = std::vsnprintf(nullptr, 0, format, values);
  va_end(values);
  std::string text(length, '\0');
  va_start(values, format);
  std::vsnprintf(&text[0], text.size() + 1, format, values);
  va_end(values);
  return text;
}

/// At least three significant digits, and never an exponent, which simple parsers trip over.
inline std::string Rounded(double number) {
  int decimals = 0;
  for (double scaled = number; scaled > 0 && scaled < 100; scaled *= 10) ++decimals;
  return Format("%.*f", decimals < 1 ? 1 : decimals, number);
}

/// "1 key", "2 keys".
inline std::string Counted(int64_t count, const char* noun) {
  return std::to_string(count) + ' ' + noun + (count == 1 ? "" : "s");
}

/// Flushes, so that the lines of nodes that share a pipe stay whole and a fork copies none.
inline void Print(FILE* stream, const std::string& text) {
  if (std::fputs(text.c_str(), stream) < 0 || std::fflush(stream) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
}

inline void PrintError(const std::string& message) {
  std::fprintf(stderr, "test_benchmark: %s\n", message.c_str());
}

/// Where all but the results go. JSON has standard output to itself.
inline FILE* ProgressStream(bool json) { return json ? stderr : stdout; }

}  // namespace benchmark

#endif  // BENCHMARK_OUTPUT_H_
