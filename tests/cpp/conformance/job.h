// The steps that most cases share.
#ifndef TESTS_CONFORMANCE_JOB_H_
#define TESTS_CONFORMANCE_JOB_H_

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "case.h"
#include "data.h"
#include "expect.h"
#include "gpu_mode.h"

namespace conformance {

constexpr int kEveryone = ps::kScheduler + ps::kServerGroup + ps::kWorkerGroup;

inline void Barrier(int group = kEveryone) { ps::Postoffice::Get()->Barrier(0, group); }
inline int WorkerId(int rank) { return 9 + 2 * rank; }
inline int ServerId(int rank) { return 8 + 2 * rank; }
inline int MyId() { return ps::Postoffice::Get()->van()->my_node().id; }

inline ps::Node::Role Role() { return ps::GetRole(ps::Environment::Get()->find("DMLC_ROLE")); }

ps::Key KeyOf(int server, ps::Key index = 0);

Keys KeyOnEachServer(ps::Key index = 0);

/// Tells the test which transports the node's links use. No peer may have left yet.
void SayLinks();

void Join();

/// A node that governs no process.
pslite_node* StartByTheCApi();

/// Pushes the values to key 1, and exits with 0 without waiting.
[[noreturn]] void PushByTheCApiAndExit(pslite_node* node, const Bytes& vals);

/// A whole node, whose server serves from inside `Finalize`.
void RunNode(const Server::ReqHandle& handle, const std::function<void(Worker&)>& work);

void SetCommandHandle(ps::SimpleApp& app, const ps::SimpleApp::Handle& handle);

/// A handle that keeps the latest value pushed for each key.
class Store {
 public:
  void operator()(const Meta& meta, const Pairs& request, Server* server);

 private:
  std::map<ps::Key, Bytes> values_;
};

/// Pushes values of every size to a `Store`, and pulls them back.
void ExpectRoundTrips(Worker& worker, const Keys& keys);

/// Makes those round trips with every server, under keys of this worker's own.
inline void ExpectRoundTrips(Worker& worker) { ExpectRoundTrips(worker, KeyOnEachServer(ps::MyRank())); }

void WaitForAll(Worker& worker, const Ints& timestamps);

constexpr char kFailed[] = "the job has failed: ";

/// The call must throw the job's failure.
void SayFailureOf(const std::string& name, const std::function<void()>& call);

/// A count that threads can sleep on.
class Counter {
 public:
  void Add() {
    const std::lock_guard<std::mutex> lock(mutex_);
    ++count_;
    changed_.notify_all();
  }

  void Await(int count = 1) {
    std::unique_lock<std::mutex> lock(mutex_);
    changed_.wait(lock, [&] { return count_ >= count; });
  }

  int count() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return count_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int count_ = 0;
};

/// Calls `run` with each number below `count`, all at once.
void InThreads(int count, const std::function<void(int)>& run);

/// Gives a fault time to show. No case may need this in order to pass.
inline void Linger() { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }

/// For a state that the library offers no way to wait for.
void SleepUntil(const std::function<bool()>& holds);

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_JOB_H_
