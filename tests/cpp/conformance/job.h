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

/// For use before the start, when `ps::IsServer` and its kin do not know yet.
inline ps::Node::Role Role() { return ps::GetRole(ps::Environment::Get()->find("DMLC_ROLE")); }

inline ps::Key KeyOf(int server, ps::Key index = 0) {
  return ps::Postoffice::Get()->GetServerKeyRanges().at(server).begin() + index;
}

inline Keys KeyOnEachServer(ps::Key index = 0) {
  Keys keys;
  for (int server = 0; server < ps::NumServers(); ++server) keys.push_back(KeyOf(server, index));
  return keys;
}

/// Tells the test which transports the node's links use. No peer may have left yet.
inline void SayLinks() {
  std::set<std::string> kinds;
  for (const ps::ext::LinkInfo& link : ps::ext::Links()) {
    kinds.insert(link.transport == "shm" ? "shm " + link.path : link.transport);
    if (link.flows != 1) Say("flows of a link: " + std::to_string(link.flows));
  }
  for (const std::string& kind : kinds) Say("linked by " + kind);
}

inline void Join() {
  ps::StartAsync(0);
  SayLinks();
  Barrier();
  Say("joined");
}

/// A whole node, whose server serves from inside `Finalize`.
inline void RunNode(const Server::ReqHandle& handle, const std::function<void(Worker&)>& work) {
  Join();
  if (ps::IsServer()) {
    Server server(0);
    server.set_request_handle(handle);
    ps::Finalize(0);
  } else if (ps::IsWorker()) {
    Worker worker(0, 0);
    work(worker);
    ps::Finalize(0);
  } else {
    ps::Finalize(0);
  }
}

inline void SetCommandHandle(ps::SimpleApp& app, const ps::SimpleApp::Handle& handle) {
  app.set_request_handle(handle);
}

/// A handle that keeps the latest value pushed for each key.
class Store {
 public:
  void operator()(const Meta& meta, const Pairs& request, Server* server) {
    Pairs reply;
    size_t offset = 0;
    for (size_t index = 0; index < request.keys.size(); ++index) {
      const ps::Key key = request.keys.data()[index];
      if (meta.push) {
        const size_t len =
            request.lens.empty() ? request.vals.size() / request.keys.size() : request.lens.data()[index];
        values_[key] = request.vals.segment(offset, offset + len);
        offset += len;
      }
      if (meta.pull) {
        reply.keys.push_back(key);
        reply.vals.append(values_.at(key));
        reply.lens.push_back(static_cast<int>(values_.at(key).size()));
      }
    }
    server->Response(meta, reply);
  }

 private:
  std::map<ps::Key, Bytes> values_;
};

/// Pushes values of every size to a `Store`, and pulls them back.
inline void ExpectRoundTrips(Worker& worker, const Keys& keys) {
  static std::atomic<int> seed{0};
  for (const int size : kSizes) {
    const Bytes pushed = Pattern(size * keys.size(), 1000 * MyId() + seed++);
    Bytes pulled(pushed.size());
    worker.Wait(worker.ZPush(keys, pushed));
    worker.Wait(worker.ZPull(keys, &pulled));
    EXPECT_SAME(pulled, pushed);
  }
}

/// The same with every server, under keys of this worker's own.
inline void ExpectRoundTrips(Worker& worker) { ExpectRoundTrips(worker, KeyOnEachServer(ps::MyRank())); }

inline void WaitForAll(Worker& worker, const Ints& timestamps) {
  for (const int timestamp : timestamps) worker.Wait(timestamp);
}

constexpr char kFailed[] = "the job has failed: ";

/// The call must throw the job's failure.
inline void SayFailureOf(const std::string& name, const std::function<void()>& call) {
  const std::string message =
      ExpectError(ps::ext::ErrorKind::kJobFailed, kFailed, call, {__FILE__, __LINE__, name.c_str()});
  Say(name + " threw: " + message);
}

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
inline void InThreads(int count, const std::function<void(int)>& run) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(run, index);
  for (std::thread& thread : threads) thread.join();
}

/// Gives a fault time to show. No case may need this in order to pass.
inline void Linger() { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }

/// For a state that the library offers no way to wait for.
inline void SleepUntil(const std::function<bool()>& holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_JOB_H_
