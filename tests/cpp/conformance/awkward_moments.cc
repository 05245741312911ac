// Starting, forking and leaving while something else is under way.
#include <pthread.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>

#include "job.h"

namespace conformance {
namespace {

CASE(every_node_restarts_on_the_same_port) {
  for (int job = 0; job < 10; ++job) {
    RunNode(Store(), [](Worker& worker) { ExpectRoundTrips(worker); });
  }
}

CASE(fails_to_start) {
  try {
    Join();
  } catch (const ps::ext::Error& error) {
    return Say(std::string("Start threw: ") + error.what());
  }
  EXPECT(false);
}

CASE(starts_again_after_a_timeout) {
  EXPECT_ERROR(kJobFailed, "PS_START_TIMEOUT", ps::StartAsync(0));
  unsetenv("PS_START_TIMEOUT");
  Say("trying again");
  RunNode(Store(), nullptr);
}

CASE(finalizes_with_a_callback_pending) {
  RunNode(nullptr, [](Worker& worker) { worker.ZPush({KeyOf(0)}, Bytes(1), {}, 0, [] { EXPECT(false); }); });
}

// The first command makes the link between the two workers.
CASE(commands_worker_1_until_it_has_left) {
  RunNode(nullptr, [](Worker& worker) {
    EXPECT_ERROR(kPeerLeft, "needs worker 1 (", for (;;) worker.Wait(worker.Request(0, "", WorkerId(1))));
    ExpectRoundTrips(worker);
  });
}

CASE(finalizes_in_its_handler) {
  Counter finalized;
  Server server(0);
  server.set_request_handle([&](const Meta& meta, const Pairs& /*request*/, Server* self) {
    self->Response(meta);
    ps::Finalize(0);
    finalized.Add();
  });
  Join();
  finalized.Await();
}

CASE(pushes_once) {
  RunNode(nullptr, [](Worker& worker) { worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1))); });
}

// The signal is likely to find this thread polling the links, and it never gets back to them.
CASE(exits_in_a_signal_handler) {
  RunNode(nullptr, [](Worker& worker) {
    std::signal(SIGALRM, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler): programs do this.
    const int unanswered = worker.ZPush({KeyOf(0)}, Bytes(1));
    ualarm(100, 0);
    worker.Wait(unanswered);
  });
}

CASE(exits_while_other_threads_make_requests) {
  RunNode(nullptr, [](Worker& worker) {
    const Keys keys = {KeyOf(0)};
    const int unanswered = worker.ZPush(keys, Bytes(1));
    InThreads(3, [&](int thread) {
      if (thread == 0) worker.Wait(unanswered);
      if (thread == 1) std::exit(std::stoi(Variant()));
      for (;; Linger()) worker.ZPush(keys, Bytes(1));
    });
  });
}

// MXNet's handler waits for its engine, and so for requests. One from before the start runs after the
// library's.
CASE(a_fork_handler_may_wait_for_a_request) {
  static Worker* forking_worker = nullptr;
  pthread_atfork([] { forking_worker->Wait(forking_worker->Request(0, "", WorkerId(1))); }, nullptr, nullptr);
  RunNode(Store(), [](Worker& worker) {
    if (ps::MyRank() == 1) return;
    forking_worker = &worker;
    const pid_t child = fork();
    if (child == 0) _exit(0);
    EXPECT_EQ(waitpid(child, nullptr, 0), child);
    ExpectRoundTrips(worker);
  });
}

CASE(pushes_memory_that_is_gone) {
  RunNode(nullptr, [](Worker& worker) {
    const Bytes gone = Pages(kLarge);
    Forbid(gone);
    EXPECT_ERROR(kJobFailed, "freed", worker.Wait(worker.ZPush({KeyOf(0)}, gone)));
  });
}

}  // namespace
}  // namespace conformance
