// How workers keep step and agree to stop: they meet at the scheduler.
#ifndef BENCHMARK_MEETING_H_
#define BENCHMARK_MEETING_H_

#include <algorithm>
#include <map>
#include <string>

#include "clocks.h"
#include "commands.h"
#include "interrupt.h"

namespace benchmark {

/// What a worker brings to a meeting, and, merged over all workers, what it takes away.
struct Standing {
  /// How long the last transfer took.
  double seconds = 0;
  bool interrupted = false;
  /// The first wrong byte.
  std::string fault;

  void Merge(const Standing& other) {
    seconds = std::max(seconds, other.seconds);
    interrupted = interrupted || other.interrupted;
    if (fault.empty()) fault = other.fault;
  }

  std::string Encode() const { return Pack(seconds, interrupted, fault); }

  static Standing Decode(const std::string& body) {
    Standing standing;
    Unpack(body, &standing.seconds, &standing.interrupted, &standing.fault);
    return standing;
  }
};

/// The scheduler's side.
class MeetingHost {
 public:
  MeetingHost() : app_(kApp, kApp) {
    app_.set_request_handle([this](const ps::SimpleData& request, ps::SimpleApp*) { Receive(request); });
  }

 private:
  void Receive(const ps::SimpleData& request) {
    waiting_.emplace(request.sender, request);
    if (static_cast<int>(waiting_.size()) < ps::NumWorkers()) return;
    const bool is_for_all = request.head == kMeet;
    const std::string reply = is_for_all ? Merged() : Joined();
    for (const auto& worker : waiting_) {
      const bool is_first = worker.first == waiting_.begin()->first;
      app_.Response(worker.second, is_for_all || is_first ? reply : "");
    }
    waiting_.clear();
  }

  std::string Merged() const {
    Standing merged;
    merged.interrupted = Interrupt::HasCome();
    for (const auto& worker : waiting_) merged.Merge(Standing::Decode(worker.second.body));
    return merged.Encode();
  }

  std::string Joined() const {
    std::string joined;
    for (const auto& worker : waiting_) joined += worker.second.body;
    return joined;
  }

  /// By node id, and so by rank.
  std::map<int, ps::SimpleData> waiting_;
  ps::SimpleApp app_;
};

/// A worker's side. `stopped` changes only in a meeting, so all workers leave their loops at the same place.
class Meetings {
 public:
  explicit Meetings(Caller* caller) : caller_(caller) {}

  /// Waits for every worker, and returns the greatest of their `seconds`.
  double Meet(double seconds = 0) {
    Standing mine{seconds, Interrupt::HasCome(), own_fault_};
    const bool is_due = Now() - last_poll_ > kPollSeconds;
    if (is_due) {
      last_poll_ = Now();
      if (ps::MyRank() == 0 && !caller_->Call(ps::kServerGroup, kAskInterrupted).empty()) {
        mine.interrupted = true;
      }
    }
    // A lone worker goes only to learn of a Ctrl-C there. Each trip gives the servers time to fall asleep.
    if (is_due || ps::NumWorkers() > 1) {
      mine = Standing::Decode(caller_->Call(ps::kScheduler, kMeet, mine.Encode()));
    }
    agreed_.Merge(mine);
    return mine.seconds;
  }

  /// Waits for every worker. Worker 0 gets all their bodies, and the others nothing.
  std::string Gather(const std::string& body) { return caller_->Call(ps::kScheduler, kGather, body); }

  /// Stops the job at the next meeting.
  void ReportFault(const std::string& fault) {
    if (own_fault_.empty()) own_fault_ = fault;
  }

  bool stopped() const { return agreed_.interrupted || !agreed_.fault.empty(); }
  const Standing& agreed() const { return agreed_; }

 private:
  static constexpr double kPollSeconds = 0.1;

  Caller* caller_;
  double last_poll_ = 0;
  std::string own_fault_;
  Standing agreed_;
};

}  // namespace benchmark

#endif  // BENCHMARK_MEETING_H_
