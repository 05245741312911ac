// Assertions that do not depend on CHECK, which is among the things tested.
#ifndef TESTS_CPP_PACKAGING_EXPECT_H_
#define TESTS_CPP_PACKAGING_EXPECT_H_

#include <cstdio>
#include <cstdlib>
#include <string>

#include "dmlc/logging.h"

#define EXPECT(...) Expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

inline void Expect(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: expected %s\n", file, line, text);
  std::_Exit(1);
}

// Whether `action` throws a dmlc::Error whose message ends with `ending`.
template <typename Action>
bool Throws(const std::string& ending, Action action) {
  try {
    action();
  } catch (const dmlc::Error& error) {
    const std::string message = error.what();
    return message.size() >= ending.size() && message.substr(message.size() - ending.size()) == ending;
  }
  return false;
}

#endif  // TESTS_CPP_PACKAGING_EXPECT_H_
