// Usage: abuse ROUNDS PERIOD_MS BYTES_PER_ROUND
//
// One node of the jobs in tests/rust/abuse. Servers keep running sums, and workers check every value of
// every reply. It exits with 0, with 1 after an error of the library, or with 70 after a wrong value.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "conformance/expect.h"

namespace {

using Values = ps::SArray<uint32_t>;

/// Values for each server, on both sides of every size at which the library changes its way.
constexpr size_t kLens[] = {2, 25, 300, 1100, 1200, 5000, 8300, 30'000, 70'000, 300'000};
constexpr size_t kSharedLen = 2000;
constexpr size_t kMostInFlight = 8;

void Say(const std::string& line) {
  // One write, so that no line of the library's lands in the middle.
  const std::string whole = line + '\n';
  if (write(STDOUT_FILENO, whole.data(), whole.size()) < 0) _exit(71);
}

/// Then a server may lose its sums, and a worker its place among the barriers.
bool Recovers() { return std::getenv("PS_RECOVERY_TIMEOUT") != nullptr; }

/// One key on each server. Its first value counts the pushes, so a sum says how many it must hold.
class Tensor {
 public:
  Tensor(ps::Key index, size_t len) : len_(len), counts_(ps::NumServers()) {
    for (const ps::Range& range : ps::Postoffice::Get()->GetServerKeyRanges()) {
      keys_.push_back(range.begin() + index);
    }
  }

  const ps::SArray<ps::Key>& keys() const { return keys_; }
  size_t size() const { return len_ * keys_.size(); }
  uint64_t NextStep() { return ++steps_; }

  Values Pushed(uint64_t step) const {
    Values values(size());
    for (size_t server = 0; server < keys_.size(); ++server) {
      uint32_t* part = values.data() + server * len_;
      for (size_t at = 0; at < len_; ++at) part[at] = Weight(server, at) * static_cast<uint32_t>(step);
      part[0] = 1;
    }
    return values;
  }

  /// Each part must be the sum of the latest steps up to this one, as many as it counts.
  void ExpectSums(const Values& sums, uint64_t step, uint32_t pushers) const {
    const auto triangle = [](uint64_t last) { return last * (last + 1) / 2; };
    for (size_t server = 0; server < keys_.size(); ++server) {
      const uint32_t* part = sums.data() + server * len_;
      const uint32_t factor = pushers * (triangle(step) - triangle(step - part[0] / pushers));
      size_t wrong = 0;
      for (size_t at = 1; at < len_; ++at) wrong += part[at] != Weight(server, at) * factor;
      EXPECT_EQ(wrong, 0);
    }
  }

  /// No push may be lost or handled twice. Call it in the order of the steps.
  void ExpectCounts(const Values& sums, uint32_t pushers) {
    for (size_t server = 0; server < keys_.size(); ++server) {
      const uint32_t count = sums.data()[server * len_];
      if (!Recovers() || count != 1) EXPECT_EQ(count, counts_[server] + pushers);
      counts_[server] = count;
    }
  }

 private:
  uint32_t Weight(size_t server, size_t at) const {
    return static_cast<uint32_t>(((keys_.data()[0] * 64 + server) << 20) + 2 * at + 1) * 0x9E37'79B9U;
  }

  size_t len_;
  ps::SArray<ps::Key> keys_;
  std::vector<uint32_t> counts_;
  uint64_t steps_ = 0;
};

class Trainer {
 public:
  explicit Trainer(size_t bytes_per_round) : bytes_per_round_(bytes_per_round) {
    // A replacement cannot know how far its predecessor's sums have come.
    ps::Key index = 1000 * (2 * ps::MyRank() + ps::Postoffice::Get()->is_recovery() + 1);
    for (const size_t len : kLens) own_.emplace_back(index++, len);
    worker_.set_response_handle([this](const ps::SimpleData& reply, ps::SimpleApp*) {
      EXPECT_EQ(reply.body, std::to_string(reply.head));
      ++answers_;
    });
  }

  void Round(int round) {
    for (size_t index = 0; index < own_.size(); ++index) {
      // Each tensor gets the same bytes, so the largest skip rounds.
      const auto due = [&](size_t rounds) { return rounds * bytes_per_round_ / (4 * kLens[index]); };
      const size_t count = std::min(due(round + 1) - due(round), kMostInFlight);
      for (size_t turn = 0; turn < count; ++turn) Submit(own_[index], static_cast<int>(index % 3));
    }
    const int command = worker_.Request(round, std::to_string(round), ps::kServerGroup);
    for (; !flights_.empty(); flights_.pop_front()) {
      worker_.Wait(flights_.front().timestamp);
      flights_.front().tensor->ExpectCounts(flights_.front().sums, 1);
    }
    worker_.Wait(command);
    EXPECT_EQ(callbacks_.load(), requests_);
    EXPECT_EQ(answers_.load(), (round + 1) * ps::NumServers());
    if (!Recovers()) SumOverWorkers();
  }

  uint64_t checked() const { return requests_ + pulls_; }

 private:
  struct Flight {
    Tensor* tensor;
    Values sums;
    int timestamp;
  };

  void Submit(Tensor& tensor, int priority) {
    const uint64_t step = tensor.NextStep();
    const Values pushed = tensor.Pushed(step);
    Flight& flight =
        flights_.emplace_back(Flight{&tensor, step % 2 == 0 ? pushed : Values(pushed.size()), 0});
    const auto check = [this, &flight, step] {
      flight.tensor->ExpectSums(flight.sums, step, 1);
      ++callbacks_;
    };
    flight.timestamp = worker_.ZPushPull(tensor.keys(), pushed, &flight.sums, nullptr, 0, check, priority);
    ++requests_;
  }

  /// A barrier that opens early shows as a sum that lacks a worker, or has one too many.
  void SumOverWorkers() {
    const uint64_t step = shared_.NextStep();
    worker_.Wait(worker_.ZPush(shared_.keys(), shared_.Pushed(step)));
    ps::Postoffice::Get()->Barrier(0, ps::kWorkerGroup);
    Values sums(shared_.size());
    worker_.Wait(worker_.ZPull(shared_.keys(), &sums));
    shared_.ExpectCounts(sums, ps::NumWorkers());
    shared_.ExpectSums(sums, step, ps::NumWorkers());
    ps::Postoffice::Get()->Barrier(0, ps::kWorkerGroup);
    ++pulls_;
  }

  size_t bytes_per_round_;
  std::vector<Tensor> own_;
  Tensor shared_{0, kSharedLen};
  std::deque<Flight> flights_;
  uint64_t requests_ = 0;
  uint64_t pulls_ = 0;
  std::atomic<uint64_t> callbacks_{0};
  std::atomic<int> answers_{0};
  // Last, so that its callbacks end before what they use.
  ps::KVWorker<uint32_t> worker_{0, 0};
};

void Work(int rounds, std::chrono::milliseconds period, size_t bytes_per_round) {
  Trainer trainer(bytes_per_round);
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < rounds; ++round) {
    std::this_thread::sleep_until(start + round * period);
    if (period.count() == 0) Say("round " + std::to_string(round) + ".");
    trainer.Round(round);
  }
  Say("checked " + std::to_string(trainer.checked()));
  ps::Finalize(0);
}

void Serve() {
  std::map<ps::Key, std::vector<uint32_t>> store;
  ps::KVServer<uint32_t> server(0);
  static_cast<ps::SimpleApp&>(server).set_request_handle(
      [](const ps::SimpleData& command, ps::SimpleApp* app) { app->Response(command, command.body); });
  server.set_request_handle(
      [&](const ps::KVMeta& meta, const ps::KVPairs<uint32_t>& request, ps::KVServer<uint32_t>* app) {
        std::vector<uint32_t>& sums = store[request.keys[0]];
        if (meta.push) {
          if (sums.empty()) sums.resize(request.vals.size());
          EXPECT_EQ(request.vals.size(), sums.size());
          std::transform(sums.begin(), sums.end(), request.vals.begin(), sums.begin(), std::plus<>());
        }
        ps::KVPairs<uint32_t> reply;
        if (meta.pull) {
          reply.keys = request.keys;
          reply.vals = Values(sums);
        }
        app->Response(meta, reply);
      });
  ps::Finalize(0);
}

}  // namespace

int main(int argc, char** argv) {
  EXPECT_EQ(argc, 4);
  try {
    Say("starting");
    ps::Start(0);
    if (ps::IsWorker()) {
      for (const ps::ext::LinkInfo& link : ps::ext::Links())
        Say("linked by " + link.transport + ' ' + link.path);
      Work(std::stoi(argv[1]), std::chrono::milliseconds(std::stoi(argv[2])), std::stoul(argv[3]));
    } else if (ps::IsServer()) {
      Serve();
    } else {
      ps::Finalize(0);
    }
  } catch (const ps::ext::Error& error) {
    Say(std::string("threw: ") + error.what());
    return 1;
  }
  Say("finalized");
}
