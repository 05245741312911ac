// ps::Environment and ps::GetEnv. Expects A_RATHER_LONG_VARIABLE_NAME=outer, and no variable called UNSET.
#include <string>

#include "count_new.h"
#include "expect.h"
#include "ps/internal/utils.h"

namespace {

// Too long for a std::string to hold without allocating.
const char kName[] = "A_RATHER_LONG_VARIABLE_NAME";

bool Finds(const char* name, const std::string& value) {
  const char* found = ps::Environment::Get()->find(name);
  return found != nullptr && value == found;
}

// Made before the first use of Environment, so it is destroyed after anything that use makes.
struct OutlivesMain {
  ~OutlivesMain() {
    EXPECT(Finds(kName, "a value that was set last of all"));
    std::puts("found after main");
  }
} outlives_main;

void FindDoesNotAllocate() {
  const long before = NewCalls();
  EXPECT(ps::Environment::Get()->find(kName) != nullptr);
  EXPECT(ps::Environment::Get()->find("UNSET") == nullptr);
  EXPECT(NewCalls() == before);
}

void OverridesWinUntilTheNextInit() {
  EXPECT(Finds(kName, "outer"));
  EXPECT(ps::Environment::Init({{kName, "inner"}, {"EMPTY", ""}}) == ps::Environment::Get());
  EXPECT(Finds(kName, "inner") && Finds("EMPTY", ""));
  EXPECT(std::string(std::getenv(kName)) == "outer");

  const char* held = ps::Environment::Get()->find(kName);
  ps::Environment::Init({{"OTHER", "1"}});
  EXPECT(Finds(kName, "outer") && !Finds("EMPTY", ""));
  EXPECT(std::string(held) == "inner");
  EXPECT(ps::Environment::_GetSharedRef().get() == ps::Environment::Get());
}

void GetEnvReadsByTheDefaultsType() {
  ps::Environment::Init({{"ZERO", "0"}, {"MINUS", " -12 left"}, {"BIG", "5000000000"}, {"WORD", "yes"}});
  EXPECT(ps::GetEnv("UNSET", 7) == 7 && ps::GetEnv("ZERO", 7) == 0);
  EXPECT(ps::GetEnv("MINUS", 7) == -12 && ps::GetEnv("WORD", 7) == 0);
  EXPECT(ps::GetEnv("BIG", uint64_t{0}) == 5000000000 && ps::GetEnv("MINUS", int64_t{0}) == -12);
  EXPECT(!ps::GetEnv("UNSET", false) && ps::GetEnv("ZERO", false));
  EXPECT(std::string(ps::GetEnv("WORD", "no")) == "yes" && std::string(ps::GetEnv("UNSET", "no")) == "no");
  EXPECT(ps::GetEnv("WORD", std::string("no")) == "yes");
  ps::Environment::Init({{"QUOTED", "\"12\" # twelve"}, {"FLOAT", "'12.0'\r"}});
  EXPECT(ps::GetEnv("QUOTED", 7) == 12 && ps::GetEnv("FLOAT", 7) == 12);
}

}  // namespace

int main() {
  FindDoesNotAllocate();
  OverridesWinUntilTheNextInit();
  GetEnvReadsByTheDefaultsType();
  FindDoesNotAllocate();
  ps::Environment::Init({{kName, "a value that was set last of all"}});
}
