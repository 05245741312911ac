// Parts for jobs that can never move again, and for jobs that only look so.
#include <fcntl.h>
#include <unistd.h>

#include <atomic>

#include "job.h"

namespace conformance {
namespace {

void WorkAtTheAnswer(const std::atomic<bool>& is_enough) {
  const int file = open("checkpoint", O_CREAT | O_WRONLY, 0600);
  while (!is_enough) {
    if (Variant() == "computing") continue;
    EXPECT_EQ(write(file, "x", 1), 1);
    Linger();
  }
  close(file);
}

// The handler returns at once, and leaves the answer to a thread. That works until the cue, and never
// answers.
CASE(works_at_an_answer_until_the_cue) {
  std::atomic<bool> is_enough{false};
  RunNode(
      [&](const Meta&, const Pairs&, Server*) {
        std::thread(WorkAtTheAnswer, std::cref(is_enough)).detach();
        std::thread([&] {
          Say("working");
          AwaitCue();
          is_enough = true;
        }).detach();
      },
      nullptr);
}

CASE(pushes_and_waits_only_on_cue) {
  RunNode(nullptr, [](Worker& worker) {
    const int timestamp = worker.ZPush({KeyOf(0)}, Bytes(1));
    AwaitCue();
    worker.Wait(timestamp);
  });
}

// Threads that only this process could wake do not keep a cycle from being proved.
CASE(finalizes_beside_sleeping_threads) {
  Join();
  auto* const never = new Counter;
  std::thread([never] { never->Await(); }).detach();
  InThreads(1, [](int) { ps::Finalize(0); });
}

CASE(enters_a_barrier_of_workers_and_servers) {
  RunNode(nullptr,
          [](Worker&) { SayFailureOf("Barrier", [] { Barrier(ps::kWorkerGroup + ps::kServerGroup); }); });
}

// For a while the barriers have a cycle, which a thread that only sleeps then ends.
CASE(enters_the_barrier_of_workers_from_beside_finalize) {
  Join();
  std::thread late([] {
    std::this_thread::sleep_for(std::chrono::seconds(4));
    Barrier(ps::kWorkerGroup);
  });
  ps::Finalize(0);
  late.join();
}

}  // namespace
}  // namespace conformance
