// Parts for the nodes of a job in which one dies and is replaced. A replacement runs the same case.
#include <cstdlib>
#include <utility>

#include "job.h"

namespace conformance {
namespace {

bool IsRecovery() { return ps::Postoffice::Get()->is_recovery(); }

/// With the barrier of `Start`, which a replacement must skip.
void JoinOrReplace() {
  ps::Start(0);
  SayLinks();
  EXPECT_EQ(ps::Postoffice::Get()->van()->my_node().is_recovery, IsRecovery());
  Say(IsRecovery() ? "joined as a replacement of rank " + std::to_string(ps::MyRank()) : "joined");
}

Bytes Inverted(const Bytes& bytes) {
  Bytes inverted(bytes.size());
  std::transform(bytes.begin(), bytes.end(), inverted.begin(), [](char byte) { return ~byte; });
  return inverted;
}

void Invert(const Meta& meta, const Pairs& request, Server* server) {
  server->Response(meta, PairsOf(request.keys, Inverted(request.vals)));
}

void Serve(const Server::ReqHandle& handle) {
  Server server(0);
  server.set_request_handle(handle);
  ps::Finalize(0);
}

constexpr int kAnswered = 3;
constexpr int kBeforeTheDeath = 12;
constexpr int kRequests = 18;

// The first server 0 answers three requests. Its replacement must get all the others, in order.
CASE(carries_its_requests_over) {
  JoinOrReplace();
  if (ps::IsScheduler()) return ps::Finalize(0);
  if (ps::IsServer()) {
    const bool is_doomed = ps::MyRank() == 0 && !IsRecovery();
    int next = IsRecovery() ? kAnswered : 0;
    Serve([&](const Meta& meta, const Pairs& request, Server* server) {
      EXPECT_EQ(meta.cmd, next++);
      if (!is_doomed || meta.cmd < kAnswered) Invert(meta, request, server);
      if (!is_doomed || next != kBeforeTheDeath) return;
      Say("withholding");
      if (Variant() != "by_throwing") return;
      AwaitCue();
      throw std::logic_error("the handler broke");
    });
    EXPECT_EQ(next, is_doomed ? kBeforeTheDeath : kRequests);
    return;
  }
  Worker worker(0, 0);
  std::vector<Bytes> arrays(kRequests);
  Counter finished;
  const auto pattern = [](int number) {
    return Pattern(kSizes[number % 3] * KeyOnEachServer().size(), number);
  };
  for (int number = 0; number < kRequests; ++number) {
    if (number == kAnswered) finished.Await(kAnswered);
    if (number == kBeforeTheDeath) AwaitCue();
    arrays[number] = pattern(number);
    worker.ZPushPull(KeyOnEachServer(), arrays[number], &arrays[number], nullptr, number,
                     [&] { finished.Add(); });
  }
  Say("sent everything");
  finished.Await(kRequests);
  for (int number = 0; number < kRequests; ++number) EXPECT_SAME(arrays[number], Inverted(pattern(number)));
  ps::Finalize(0);
}

// Each reply overwrites the values that were pushed, which a replacement must still get whole.
CASE(streams_in_place_through_every_death) {
  JoinOrReplace();
  if (ps::IsScheduler()) return ps::Finalize(0);
  if (ps::IsServer()) {
    int handled = 0;
    return Serve([&](const Meta& meta, const Pairs& request, Server* server) {
      if (++handled == 2) Say("streaming");
      Invert(meta, request, server);
    });
  }
  std::atomic<bool> is_enough{false};
  std::thread listener([&] {
    AwaitCue();
    is_enough = true;
  });
  Worker worker(0, 0);
  const Bytes first = Pattern(2 * kLarge * KeyOnEachServer().size(), 1);
  Bytes array = Concatenated({first});
  while (!is_enough) {
    for (int turn = 0; turn < 2; ++turn) worker.Wait(worker.ZPushPull(KeyOnEachServer(), array, &array));
    EXPECT_SAME(array, first);
  }
  listener.join();
  ps::Finalize(0);
}

// Both processes of worker 1 use timestamp 0. The server answers the dead one's request first.
CASE(replaces_worker_1) {
  JoinOrReplace();
  if (ps::IsScheduler()) return ps::Finalize(0);
  if (ps::IsServer()) {
    std::vector<Meta> askers;
    return Serve([&](const Meta& meta, const Pairs& request, Server* server) {
      EXPECT_EQ(meta.timestamp, 0);
      askers.push_back(meta);
      if (askers.size() == 1) return Say("withholding");
      for (const int turn : {0, 1})
        server->Response(askers[turn], PairsOf(request.keys, Pattern(kMedium, turn)));
    });
  }
  Worker worker(0, 0);
  if (ps::MyRank() == 1) {
    Bytes pulled(kMedium);
    worker.Wait(worker.ZPull({KeyOf(0)}, &pulled));
    EXPECT_SAME(pulled, Pattern(kMedium, 1));
  }
  Barrier(ps::kWorkerGroup);
  // Workers have no link with each other until now.
  worker.Wait(worker.Request(0, "", WorkerId(1 - ps::MyRank())));
  Barrier(ps::kWorkerGroup);
  ps::Finalize(0);
}

CASE(lists_server_0_while_it_is_dead) {
  JoinOrReplace();
  const auto dead = [] { return ps::Postoffice::Get()->GetDeadNodes(1); };
  SleepUntil([&] { return dead() == Ints{ServerId(0)}; });
  Say("it is listed");
  SleepUntil([&] { return dead().empty(); });
  ps::Finalize(0);
}

// Every request is handled once and in order, whatever is dropped on the way.
CASE(sends_numbered_requests) {
  constexpr int kNumbers = 60;
  int next = 0;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_EQ(meta.cmd, next++);
        Invert(meta, request, server);
      },
      [](Worker& worker) {
        const auto pattern = [](int number) {
          return Pattern(kSizes[number % 10 == 0 ? 2 : number % 2], number);
        };
        std::vector<Bytes> outputs(kNumbers);
        Ints timestamps(kNumbers);
        for (int number = 0; number < kNumbers; ++number) {
          outputs[number].resize(pattern(number).size());
          timestamps[number] =
              worker.ZPushPull({KeyOf(0)}, pattern(number), &outputs[number], nullptr, number);
        }
        WaitForAll(worker, timestamps);
        for (int number = 0; number < kNumbers; ++number)
          EXPECT_SAME(outputs[number], Inverted(pattern(number)));
      });
  if (ps::IsServer()) EXPECT_EQ(next, kNumbers);
}

}  // namespace
}  // namespace conformance
