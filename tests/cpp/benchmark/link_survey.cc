#include "link_survey.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <sstream>
#include <string>
#include <utility>

namespace benchmark {
namespace {

constexpr int kPingsPerSample = 15;

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = {};
  return gethostname(name, HOST_NAME_MAX) == 0 ? name : "";
}

/// The kernel delivers to its own addresses over loopback, whichever interface has them.
bool CrossesNetwork(const ps::ext::LinkInfo& link) {
  const auto without_port = [](const std::string& address) { return address.substr(0, address.rfind(':')); };
  return link.transport != "shm" && link.interface != "lo" &&
         without_port(link.local_address) != without_port(link.peer_address);
}

/// Shows `visit` every field, so that packing and unpacking cannot disagree.
template <typename Visit>
void VisitFields(LinkResult* link, const Visit& visit) {
  for (LinkEnd* end : {&link->worker, &link->server}) {
    visit(&end->rank, &end->host, &end->interface, &end->rated_mbps, &end->cpu_percent);
  }
  visit(&link->transport, &link->path, &link->crosses_network, &link->round_trip_us);
  visit(&link->gbps.samples, &link->gbps.min, &link->gbps.median, &link->gbps.max);
}

}  // namespace

LinkSurvey::LinkSurvey(const Options& options, Caller* caller, Meetings* meetings, Traffic* traffic)
    : keys_per_link_(static_cast<double>(options.keys_per_server) * options.threads),
      caller_(caller),
      meetings_(meetings),
      traffic_(traffic),
      samples_(ps::NumServers()) {}

void LinkSurvey::Pass(const Workload& workload, uint64_t round_number) {
  const int turns = std::max(ps::NumWorkers(), ps::NumServers());
  for (int turn = 0; turn < turns && !meetings_->stopped(); ++turn) {
    const int server = (ps::MyRank() + turn) % turns;
    if (server < ps::NumServers()) {
      Sample({workload, server, round_number});
    } else {
      SitOut();
    }
  }
  ++passes_;
}

void LinkSurvey::Sample(const Round& round) {
  traffic_->Prepare(round);
  meetings_->Meet();
  if (meetings_->stopped()) return;
  const double round_trip = RoundTrip(round.server);
  const Clocks server_start = ServerClocks(round.server);
  const Clocks worker_start = Clocks::Read();
  const Timing timing = traffic_->Transfer(round);
  const Clocks worker_end = Clocks::Read();
  const Clocks server_end = ServerClocks(round.server);
  meetings_->Meet();

  const std::string fault = traffic_->Verify(round);
  if (!fault.empty()) return meetings_->ReportFault(fault);
  Samples& samples = samples_[round.server];
  samples.gbps.push_back(Gbps(keys_per_link_ * round.workload.bytes, timing.seconds));
  samples.round_trip_seconds.push_back(round_trip);
  samples.worker.AddInterval(worker_start, worker_end);
  samples.server.AddInterval(server_start, server_end);
}

/// Attends the same meetings as `Sample`.
void LinkSurvey::SitOut() {
  meetings_->Meet();
  if (!meetings_->stopped()) meetings_->Meet();
}

double LinkSurvey::RoundTrip(int server) {
  std::vector<double> seconds(kPingsPerSample);
  for (double& ping : seconds) ping = traffic_->Ping(server);
  return Spread::Of(std::move(seconds)).median;
}

Clocks LinkSurvey::ServerClocks(int server) {
  Clocks clocks;
  Unpack(caller_->Call(ps::Postoffice::ServerRankToID(server), kReadClocks), &clocks.wall, &clocks.cpu);
  return clocks;
}

LinkResult LinkSurvey::ResultOf(const ps::ext::LinkInfo& link) {
  const int server = ps::Postoffice::IDtoRank(link.peer);
  const Samples& samples = samples_[server];
  LinkResult result;
  result.worker = {ps::MyRank(), HostName(), link.interface, link.rated_mbps, samples.worker.CpuPercent()};
  result.server = {server, link.peer_host, "", 0, samples.server.CpuPercent()};
  Unpack(caller_->Call(link.peer, kDescribeLink), &result.server.interface, &result.server.rated_mbps);
  result.transport = link.transport;
  result.path = link.path;
  result.crosses_network = CrossesNetwork(link);
  result.gbps = Spread::Of(samples.gbps);
  result.round_trip_us = 1e6 * Spread::Of(samples.round_trip_seconds).median;
  return result;
}

std::vector<LinkResult> LinkSurvey::Gather() {
  const std::vector<int>& servers = ps::Postoffice::Get()->GetNodeIDs(ps::kServerGroup);
  std::string mine;
  for (const ps::ext::LinkInfo& link : ps::ext::Links()) {
    if (std::find(servers.begin(), servers.end(), link.peer) == servers.end()) continue;
    LinkResult result = ResultOf(link);
    VisitFields(&result, [&](auto*... field) { mine += Pack(*field...); });
  }

  std::istringstream all(meetings_->Gather(mine));
  std::vector<LinkResult> links;
  while (!(all >> std::ws).eof()) {
    links.emplace_back();
    VisitFields(&links.back(), [&](auto*... field) { Unpack(all, field...); });
  }
  return links;
}

}  // namespace benchmark
