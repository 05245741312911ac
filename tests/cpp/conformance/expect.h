// Checks that end the process from any thread, with a status that the library never uses.
#ifndef TESTS_CONFORMANCE_EXPECT_H_
#define TESTS_CONFORMANCE_EXPECT_H_

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <sstream>
#include <string>

#include "ps/ps.h"

#define EXPECT(...) ::conformance::Expect((__VA_ARGS__), {__FILE__, __LINE__, #__VA_ARGS__})
#define EXPECT_EQ(actual, ...) ::conformance::ExpectEq(actual, __VA_ARGS__, {__FILE__, __LINE__, #actual})
/// Compares two arrays of any kind, element by element.
#define EXPECT_SAME(actual, ...) ::conformance::ExpectSame(actual, __VA_ARGS__, {__FILE__, __LINE__, #actual})
/// The call must throw a `dmlc::Error` of this `ps::ext::ErrorKind`, whose message holds `text`.
#define EXPECT_ERROR(kind, text, ...)                                                \
  ::conformance::ExpectError(::ps::ext::ErrorKind::kind, text, [&] { __VA_ARGS__; }, \
                             {__FILE__, __LINE__, #__VA_ARGS__})

namespace conformance {

struct Site {
  const char* file;
  int line;
  const char* code;
};

template <typename... Parts>
[[noreturn]] void Fail(const Site& site, const Parts&... parts) {
  std::ostringstream text;
  ((text << "FAILED " << site.file << ':' << site.line << ": " << site.code << ' ') << ... << parts) << '\n';
  std::cerr << text.str();
  _exit(70);
}

inline void Expect(bool holds, const Site& site) {
  if (!holds) Fail(site, "is false");
}

template <typename Actual, typename Expected>
void ExpectEq(const Actual& actual, const Expected& expected, const Site& site) {
  if (!(actual == static_cast<Actual>(expected))) Fail(site, "is ", actual, ", not ", expected);
}

template <typename Actual, typename Expected>
void ExpectSame(const Actual& actual, const Expected& expected, const Site& site) {
  if (actual.size() != expected.size()) Fail(site, "has size ", actual.size(), ", not ", expected.size());
  if (std::equal(actual.begin(), actual.end(), expected.begin())) return;
  const auto [found, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  Fail(site, "has ", +*found, ", not ", +*wanted, ", at ", found - actual.begin(), " of ", actual.size());
}

/// Returns the whole message.
inline std::string ExpectError(ps::ext::ErrorKind kind, const std::string& text,
                               const std::function<void()>& call, const Site& site) {
  try {
    call();
  } catch (const dmlc::Error& error) {
    std::string message = error.what();
    const auto* ours = dynamic_cast<const ps::ext::Error*>(&error);
    if (ours == nullptr || ours->kind() != kind) Fail(site, "threw another kind of error: ", message);
    if (message.find(text) == std::string::npos) Fail(site, "threw without \"", text, "\": ", message);
    return message;
  }
  Fail(site, "did not throw");
}

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_EXPECT_H_
