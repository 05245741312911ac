// Starting, forking and leaving while something else is under way.
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <memory>
#include <utility>

#include "job.h"

namespace {

thread_local bool is_alarmed_at_yield = false;

}  // namespace

// Replaces the C library's. A spinning thread yields between two polls, where it holds no lock.
extern "C" int sched_yield() noexcept {
  if (std::exchange(is_alarmed_at_yield, false)) {
    alarm(0);
    std::raise(SIGALRM);
  }
  return static_cast<int>(syscall(SYS_sched_yield));
}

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
// A signal in the middle of a poll may end the process with an error, so this one comes between two. If the
// thread sleeps without having spun, as it does over ZeroMQ and may on a busy host, the timer finds it
// asleep.
CASE(exits_in_a_signal_handler) {
  RunNode(nullptr, [](Worker& worker) {
    std::signal(SIGALRM, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler): programs do this.
    const int unanswered = worker.ZPush({KeyOf(0)}, Bytes(1));
    is_alarmed_at_yield = true;
    alarm(1);
    worker.Wait(unanswered);
  });
}

// The signal comes from the copy of a push into the ring.
CASE(exits_in_a_signal_handler_in_the_middle_of_a_write) {
  RunNode(nullptr, [](Worker& worker) {
    std::signal(SIGSEGV, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler): programs do this.
    const Bytes unreadable = Pages(kMedium);
    Forbid(unreadable);
    worker.Wait(worker.ZPush({KeyOf(0)}, unreadable));
  });
}

// The signal comes from the copy of a reply to its output, unless a thread of the library, which takes none,
// does that.
/// The last pull's command is `is_late`. The worker sleeps by the time of a late reply, so an I/O thread
/// reads it.
void ExitInASignalHandlerInTheMiddleOfARead(bool is_late) {
  const auto answer = [store = Store()](const Meta& meta, const Pairs& request, Server* server) mutable {
    if (meta.cmd != 0) Linger();
    store(meta, request, server);
  };
  RunNode(answer, [&](Worker& worker) {
    std::signal(SIGSEGV, [](int) {
      std::exit(std::stoi(Variant()));
    });  // NOLINT(bugprone-signal-handler): programs do this.
    Bytes pulled = Pages(kSmall);
    worker.Wait(worker.ZPush({KeyOf(0)}, pulled));
    for (int round = 0; round < 100; ++round) worker.Wait(worker.ZPull({KeyOf(0)}, &pulled));
    Forbid(pulled);
    worker.Wait(worker.ZPull({KeyOf(0)}, &pulled, nullptr, is_late ? 1 : 0));
  });
}

CASE(exits_in_a_signal_handler_in_the_middle_of_a_read) { ExitInASignalHandlerInTheMiddleOfARead(false); }

CASE(exits_in_a_signal_handler_on_an_io_thread) { ExitInASignalHandlerInTheMiddleOfARead(true); }

CASE(a_joint_process_exits_in_its_handler_with_pushes_queued) {
  ps::StartPS(0, ps::Node::JOINT, -1, true);
  Counter pushed;
  Worker worker(0, 0);
  Server server(0);
  server.set_request_handle([&](const Meta&, const Pairs&, Server*) {
    pushed.Await();
    std::exit(0);
  });
  for (int index = 0; index < 16; ++index) worker.ZPush({KeyOf(0)}, Bytes(kLarge));
  pushed.Add();
  Counter().Await();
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

CASE(exits_while_its_handler_makes_requests) {
  static Counter calls;
  // Older than the start, so that it is destroyed after the node has left.
  static std::unique_ptr<Server> server(new Server(0));
  server->set_request_handle([](const Meta& meta, const Pairs& /*request*/, Server* self) {
    self->Response(meta);
    calls.Add();
    for (;; Linger()) self->Request(0, "", ServerId(0));
  });
  Join();
  calls.Await();
}

CASE(a_child_may_finalize_while_its_parent_uses_the_node) {
  RunNode(Store(), [](Worker& /*worker*/) {
    std::atomic<bool> is_done{false};
    InThreads(2, [&](int thread) {
      while (thread == 1 && !is_done) EXPECT(ps::Postoffice::GetWorker()->van()->IsReady());
      for (int forks = 0; thread == 0 && forks < 50; ++forks) {
        const pid_t child = fork();
        if (child == 0) {
          ps::Finalize(0);
          _exit(0);
        }
        EXPECT_EQ(waitpid(child, nullptr, 0), child);
      }
      is_done = true;
    });
  });
}

// The variant is the port of a second job, whose failure no call reports.
CASE(uses_a_worker_of_a_failed_job_in_the_next) {
  Worker old(0, 0);
  Join();
  AwaitCue();
  EXPECT_ERROR(kJobFailed, "", Barrier());
  ps::Finalize(0);
  setenv("DMLC_PS_ROOT_PORT", Variant().c_str(), 1);
  Join();
  EXPECT_ERROR(kJobFailed, "", old.ZPush({KeyOf(0)}, Bytes(1)));
  Say("used the old worker");
  SleepUntil([] { return !ps::Postoffice::Get()->van()->IsReady(); });
  ps::Finalize(0);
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
    // A node that is still in the opening barrier would get the failure there.
    AwaitCue();
    EXPECT_ERROR(kJobFailed, "freed", worker.Wait(worker.ZPush({KeyOf(0)}, gone)));
  });
}

}  // namespace
}  // namespace conformance
