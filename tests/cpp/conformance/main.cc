// Usage: conformance CASE [VARIANT]. Without arguments it lists the cases.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <map>
#include <string>

#include "case.h"

namespace conformance {
namespace {

std::map<std::string, void (*)()>& Cases() {
  static std::map<std::string, void (*)()> cases;
  return cases;
}

std::string variant;

/// Refuses the system call as Docker's default profile does.
void ForbidUserfaultfd() {
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog filter{std::size(steps), steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
    _exit(71);
}

}  // namespace

bool Register(const char* name, void (*run)()) { return Cases().emplace(name, run).second; }

const std::string& Variant() { return variant; }

void Say(const std::string& line) {
  // One write, so that no line of the library's lands in the middle.
  const std::string whole = line + '\n';
  if (write(STDOUT_FILENO, whole.data(), whole.size()) < 0) _exit(71);
}

void AwaitCue() {
  char newline = 0;
  if (read(STDIN_FILENO, &newline, 1) != 1) _exit(71);
}

}  // namespace conformance

int main(int argc, char** argv) {
  using namespace conformance;
  if (argc < 2) {
    for (const auto& entry : Cases()) Say(entry.first);
    return 0;
  }
  const auto found = Cases().find(argv[1]);
  if (found == Cases().end()) {
    std::fprintf(stderr, "there is no case %s; `make test-programs` rebuilds this program\n", argv[1]);
    return 64;
  }
  if (argc > 2) variant = argv[2];
  if (std::getenv("CONFORMANCE_NO_USERFAULTFD") != nullptr)
    ForbidUserfaultfd();  // NOLINT(concurrency-mt-unsafe)
  found->second();
}
