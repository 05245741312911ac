// A case is the `main` of one node. The tests in tests/rust/conformance start a process for each node of a
// job, read what it says, and give it cues.
#ifndef TESTS_CONFORMANCE_CASE_H_
#define TESTS_CONFORMANCE_CASE_H_

#include <string>

#define CASE(name)                                                        \
  void name();                                                            \
  const bool name##_is_registered = ::conformance::Register(#name, name); \
  void name()

namespace conformance {

bool Register(const char* name, void (*run)());

/// The word after the case's name on the command line, if any.
const std::string& Variant();

/// Prints a line for the test.
void Say(const std::string& line);

/// Blocks until the test sends a line. Ends the process if the test has gone.
void AwaitCue();

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_CASE_H_
