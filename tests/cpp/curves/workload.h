// What the programs here do: a round pushes every tensor, adds it to a store, and pulls the sum.
#ifndef TESTS_CURVES_WORKLOAD_H_
#define TESTS_CURVES_WORKLOAD_H_

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <string>
#include <vector>

using Clock = std::chrono::steady_clock;

constexpr double kWarmUpSeconds = 0.2;
constexpr double kMeasuredSeconds = 0.5;

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// The goodput of one direction in Gbps, after a warm-up.
template <typename Round>
double Goodput(size_t bytes_of_round, const Round& round) {
  const auto rounds_per_second = [&](double limit) {
    const auto start = Clock::now();
    for (int rounds = 1;; ++rounds) {
      round();
      const double seconds = SecondsSince(start);
      if (seconds >= limit) return rounds / seconds;
    }
  };
  rounds_per_second(kWarmUpSeconds);
  return 8e-9 * rounds_per_second(kMeasuredSeconds) * static_cast<double>(bytes_of_round);
}

inline void PrintGoodput(double gbps) { std::printf("%.4f\n", gbps); }

template <typename Round>
void MeasureGoodput(size_t bytes_of_round, const Round& round) {
  PrintGoodput(Goodput(bytes_of_round, round));
}

/// Prints the median time of a call in microseconds. That includes one reading of the clock.
template <typename Trip>
void MeasureRoundTrip(const Trip& trip) {
  std::vector<double> seconds;
  for (const auto start = Clock::now(); SecondsSince(start) < kMeasuredSeconds;) {
    const auto sent = Clock::now();
    trip();
    seconds.push_back(SecondsSince(sent));
  }
  std::sort(seconds.begin(), seconds.end());
  std::printf("%.3f\n", 1e6 * seconds[seconds.size() / 2]);
}

inline void Add(float* __restrict sum, const float* __restrict added, size_t count) {
  for (size_t index = 0; index < count; ++index) sum[index] += added[index];
}

/// Up to 256 tensors of one size, and about 40 MB in all.
struct Workload {
  explicit Workload(const std::string& bytes_of_each)
      : floats(std::stoul(bytes_of_each) / sizeof(float)),
        bytes(floats * sizeof(float)),
        tensors(std::min<size_t>(std::max<size_t>(40'960'000 / bytes, 4), 256)) {}

  void Add(float* sum, const float* added) const { ::Add(sum, added, floats); }

  template <typename Round>
  void Measure(const Round& round) const {
    MeasureGoodput(tensors * bytes, round);
  }

  size_t floats;
  size_t bytes;
  size_t tensors;
};

#endif  // TESTS_CURVES_WORKLOAD_H_
