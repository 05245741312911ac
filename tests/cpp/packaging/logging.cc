// dmlc/logging.h. What it prints is checked by tests/rust/packaging/units.rs.
#include "dmlc/logging.h"

#include <cerrno>
#include <map>
#include <memory>

#include "expect.h"

namespace {

void PrintLines() {
  LOG(INFO) << "info " << 1 << ' ' << 2.5;
  LOG(WARNING) << "warning";
  LOG(ERROR) << "error";
  LOG_IF(INFO, true) << "wanted";
  LOG_IF(INFO, false) << "unwanted";
  DLOG(INFO) << "debug";
  errno = EDOM;
  LOG(INFO) << "errno kept: " << (errno == EDOM);
  LOG(INFO) << std::string(20000, 'x');
  EXPECT(Throws("Check failed: (1 + 1) == (3) why", [] { CHECK_EQ(1 + 1, 3) << "why"; }));
}

void ComparisonsHaveTheRightSense() {
  for (int a = 0; a < 3; ++a) {
    EXPECT(Throws("", [a] { CHECK_EQ(a, 1); }) == (a != 1));
    EXPECT(Throws("", [a] { CHECK_NE(a, 1); }) == (a == 1));
    EXPECT(Throws("", [a] { CHECK_LT(a, 1); }) == (a >= 1));
    EXPECT(Throws("", [a] { CHECK_LE(a, 1); }) == (a > 1));
    EXPECT(Throws("", [a] { CHECK_GT(a, 1); }) == (a <= 1));
    EXPECT(Throws("", [a] { CHECK_GE(a, 1); }) == (a < 1));
  }
  std::map<int, int> empty;
  EXPECT(Throws("Check failed: (empty.find(1)) != (empty.end()) ",
                [&] { CHECK_NE(empty.find(1), empty.end()); }));
  EXPECT(Throws("gone", [] { LOG(FATAL) << "gone"; }));
}

void OperandsRunOnceAndMessagesOnlyWhenPrinted() {
  int runs = 0;
  CHECK_EQ(++runs, 1) << ++runs;
  LOG_IF(INFO, runs == 0) << ++runs;
  EXPECT(runs == 1);
  EXPECT(Throws("", [&] { CHECK(++runs == 0); }) && runs == 2);
  EXPECT(*CHECK_NOTNULL(&++runs) == 3 && runs == 3);
}

void NotNullHandsBackItsArgument() {
  std::unique_ptr<int> owner = CHECK_NOTNULL(std::unique_ptr<int>(new int(7)));
  EXPECT(&CHECK_NOTNULL(owner) == &owner && *owner == 7);
  owner.reset();
  EXPECT(Throws("Check failed: owner is null", [&] { CHECK_NOTNULL(owner); }));
}

void AnElseStaysWithItsIf() {
  int taken = 0;
  for (const bool branch : {true, false, false}) {
    // clang-format off
    if (branch) CHECK(true); else ++taken;
    if (branch) DCHECK(true); else ++taken;
    if (branch) LOG_IF(INFO, false); else ++taken;
    // clang-format on
  }
  EXPECT(taken == 6);
}

void DebugChecksFollowNdebug() {
  int runs = 0;
  const bool threw = Throws("", [&] { DCHECK_EQ(++runs, 0); });
#ifdef NDEBUG
  EXPECT(!threw && runs == 0);
#else
  EXPECT(threw && runs == 1);
#endif
}

}  // namespace

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    PrintLines();
    return 0;
  }
  ComparisonsHaveTheRightSense();
  OperandsRunOnceAndMessagesOnlyWhenPrinted();
  NotNullHandsBackItsArgument();
  AnElseStaysWithItsIf();
  DebugChecksFollowNdebug();
}
