// Elapsed time, and the share of it that a process has spent running.
#ifndef BENCHMARK_CLOCKS_H_
#define BENCHMARK_CLOCKS_H_

#include <time.h>

namespace benchmark {

/// Safe in a signal handler.
inline double SecondsOn(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

inline double Now() { return SecondsOn(CLOCK_MONOTONIC); }

/// A reading of both clocks, or a sum of the intervals between readings.
struct Clocks {
  double wall = 0;
  double cpu = 0;

  static Clocks Read() { return {Now(), SecondsOn(CLOCK_PROCESS_CPUTIME_ID)}; }

  void AddInterval(const Clocks& start, const Clocks& end) {
    wall += end.wall - start.wall;
    cpu += end.cpu - start.cpu;
  }

  /// 100 is one core.
  double CpuPercent() const { return wall > 0 ? 100 * cpu / wall : 0; }
};

}  // namespace benchmark

#endif  // BENCHMARK_CLOCKS_H_
