// A whole job on this host, for a user who has set no role.
#ifndef BENCHMARK_LOCAL_JOB_H_
#define BENCHMARK_LOCAL_JOB_H_

#include <functional>

#include "options.h"

namespace benchmark {

/// Forks a process for each node, which calls `run_node` with its role in the environment and exits with the
/// result. Returns the job's exit status once all have ended. The process must have no other thread.
int RunLocalJob(const Options& options, const std::function<int()>& run_node);

}  // namespace benchmark

#endif  // BENCHMARK_LOCAL_JOB_H_
