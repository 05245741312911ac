// The measurement of each link on its own.
#ifndef BENCHMARK_LINK_SURVEY_H_
#define BENCHMARK_LINK_SURVEY_H_

#include <cstdint>
#include <vector>

#include "clocks.h"
#include "commands.h"
#include "meeting.h"
#include "options.h"
#include "results.h"
#include "traffic.h"

namespace benchmark {

/// With all links busy, a node's links share its port and its cores, so a figure would say little about any
/// one. Here they take turns, and no node has more than one busy at a time.
class LinkSurvey {
 public:
  LinkSurvey(const Options& options, Caller* caller, Meetings* meetings, Traffic* traffic);

  /// Takes one sample of every link in the job. All workers call it together.
  void Pass(const Workload& workload, uint64_t round_number);

  /// All workers call it together. Worker 0 gets every link of the job, and the others none.
  std::vector<LinkResult> Gather();

  int64_t passes() const { return passes_; }

 private:
  struct Samples {
    std::vector<double> gbps;
    std::vector<double> round_trip_seconds;
    Clocks worker;
    Clocks server;
  };

  void Sample(const Round& round);
  void SitOut();
  double RoundTrip(int server);
  Clocks ServerClocks(int server);
  LinkResult ResultOf(const ps::ext::LinkInfo& link);

  double keys_per_link_;
  Caller* caller_;
  Meetings* meetings_;
  Traffic* traffic_;
  /// By server.
  std::vector<Samples> samples_;
  int64_t passes_ = 0;
};

}  // namespace benchmark

#endif  // BENCHMARK_LINK_SURVEY_H_
