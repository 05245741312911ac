// A worker's keys and buffers, and the three parts of a round: prepare, transfer and verify.
#ifndef BENCHMARK_TRAFFIC_H_
#define BENCHMARK_TRAFFIC_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "commands.h"
#include "options.h"

namespace benchmark {

/// What a round does with each key.
struct Workload {
  int bytes;
  bool push;
  bool pull;
};

constexpr int kAllServers = -1;

struct Round {
  Workload workload;
  /// A rank, or `kAllServers`.
  int server;
  /// Never used twice, so that no round's bytes pass for another's.
  uint64_t number;
};

struct Timing {
  /// From the first request of any thread to the last reply.
  double seconds = 0;
  std::vector<double> thread_seconds;
};

class Traffic {
 public:
  /// Uses the customer ids from 0 to below `options.threads`.
  Traffic(const Options& options, Caller* caller);
  ~Traffic();

  /// Writes the round's bytes at the end that sends them.
  void Prepare(const Round& round);
  Timing Transfer(const Round& round);
  /// Describes the first wrong byte, at whichever end received it. Empty if there is none.
  std::string Verify(const Round& round);

  /// The seconds that one small push and its acknowledgement take.
  double Ping(int server);

 private:
  class Stream;

  template <typename Task>
  void OnEachThread(const Task& task);
  std::string TellServers(Command command, const Round& round);

  Caller* caller_;
  /// On each server, this worker's keys are these many from this index on.
  uint64_t key_count_;
  uint64_t first_index_;
  std::vector<std::unique_ptr<Stream>> streams_;
};

}  // namespace benchmark

#endif  // BENCHMARK_TRAFFIC_H_
