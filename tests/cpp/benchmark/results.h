// What a run has found.
#ifndef BENCHMARK_RESULTS_H_
#define BENCHMARK_RESULTS_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace benchmark {

inline double Gbps(double bytes, double seconds) { return seconds > 0 ? 8e-9 * bytes / seconds : 0; }

/// All zeros without samples.
struct Spread {
  size_t samples = 0;
  double min = 0;
  double median = 0;
  double max = 0;

  static Spread Of(std::vector<double> values) {
    if (values.empty()) return {};
    std::sort(values.begin(), values.end());
    const size_t count = values.size();
    return {count, values.front(), (values[(count - 1) / 2] + values[count / 2]) / 2, values.back()};
  }
};

/// The whole job at one size. Goodput counts one direction, and has a sample for each report.
struct JobResult {
  int bytes = 0;
  std::string operation;
  int64_t rounds = 0;
  Spread gbps;
};

struct LinkEnd {
  int rank = 0;
  std::string host;
  /// Empty for shared memory.
  std::string interface;
  /// 0 if unknown.
  uint32_t rated_mbps = 0;
  double cpu_percent = 0;
};

/// One link, measured while both its nodes did nothing else.
struct LinkResult {
  LinkEnd worker;
  LinkEnd server;
  std::string transport;
  /// For shared memory: "direct" or "ring".
  std::string path;
  bool crosses_network = false;
  Spread gbps;
  double round_trip_us = 0;
};

/// The bytes of GPU memory that one node has moved in one way, for one reason.
struct GpuPathResult {
  std::string role;
  int rank = 0;
  /// "ipc", "rdma" or "staged".
  std::string path;
  std::string reason;
  uint64_t bytes = 0;
};

struct Results {
  int workers = 0;
  int servers = 0;
  std::vector<JobResult> job;
  /// By worker, then by server.
  std::vector<LinkResult> links;
  std::vector<GpuPathResult> gpu_paths;
  bool interrupted = false;
  /// The first wrong byte.
  std::string fault;

  /// The link with the lowest median. Null unless at least two have been measured.
  const LinkResult* SlowestLink() const {
    const LinkResult* slowest = nullptr;
    int measured = 0;
    for (const LinkResult& link : links) {
      if (link.gbps.samples == 0) continue;
      ++measured;
      if (slowest == nullptr || link.gbps.median < slowest->gbps.median) slowest = &link;
    }
    return measured > 1 ? slowest : nullptr;
  }

  /// A run that was interrupted before its first counted round has shown nothing.
  bool IsVerified() const { return fault.empty() && !job.empty(); }

  bool CrossedNetwork() const {
    return std::any_of(links.begin(), links.end(),
                       [](const LinkResult& link) { return link.crosses_network; });
  }
};

}  // namespace benchmark

#endif  // BENCHMARK_RESULTS_H_
