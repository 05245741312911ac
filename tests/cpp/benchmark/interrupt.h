// Ctrl-C: the first asks the job to stop, and a later one ends the process.
#ifndef BENCHMARK_INTERRUPT_H_
#define BENCHMARK_INTERRUPT_H_

#include <signal.h>

#include <atomic>

#include "clocks.h"

namespace benchmark {

class Interrupt {
 public:
  static void Catch() {
    struct sigaction action {};
    action.sa_handler = Handle;
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, nullptr);
  }

  static bool HasCome() { return FirstTime() != 0; }

 private:
  /// One key press can arrive twice: from the terminal, and from a launcher that passes it on.
  static constexpr double kEchoSeconds = 1;

  static std::atomic<double>& FirstTime() {
    static std::atomic<double> time{0};
    return time;
  }

  static void Handle(int /*signal*/) {
    const double now = Now();
    double first = 0;
    if (FirstTime().compare_exchange_strong(first, now) || now - first < kEchoSeconds) return;
    signal(SIGINT, SIG_DFL);
    raise(SIGINT);
  }
};

}  // namespace benchmark

#endif  // BENCHMARK_INTERRUPT_H_
