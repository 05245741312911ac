// Many threads, many app objects, and senders that are faster than their links.
#include <pthread.h>
#include <sys/resource.h>

#include <atomic>
#include <fstream>
#include <memory>

#include "job.h"

namespace conformance {
namespace {

constexpr size_t kBlock = 256 << 10;
/// 64 MiB. The tests bound the queues at 4 MiB, and credit lets 8 more out.
constexpr int kBlocks = 256;
constexpr int kMostLiveBlocks = 128;

/// Makes arrays that own their memory, and counts how many live at once.
class LiveBlocks {
 public:
  Bytes Make() {
    most_ = std::max(most_.load(), ++live_);
    Bytes block;
    block.reset(new char[kBlock](), kBlock, [this](const char* data) {
      delete[] data;
      --live_;
    });
    return block;
  }

  void ExpectBounded() const {
    Say("most blocks at once: " + std::to_string(most_));
    EXPECT(most_ <= kMostLiveBlocks);
  }

 private:
  std::atomic<int> live_{0};
  std::atomic<int> most_{0};
};

LiveBlocks live_blocks;

void AcknowledgeAll(const Meta& meta, const Pairs& /*request*/, Server* server) { server->Response(meta); }

void Pause(int milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

long ResidentKiB() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmRSS:") continue;
  long kib = 0;
  status >> kib;
  return kib;
}

Ints PushBlocks(Worker& worker) {
  Ints pushes;
  pushes.reserve(kBlocks);
  for (int index = 0; index < kBlocks; ++index)
    pushes.push_back(worker.ZPush({KeyOf(0)}, live_blocks.Make()));
  return pushes;
}

}  // namespace

CASE(a_finished_request_wakes_only_its_own_waiter) {
  constexpr int kWaiters = 16;
  constexpr int kOthers = 200;
  enum { kWithheld, kAnswered, kReleases };
  std::vector<Meta> withheld;
  const auto handle = [&](const Meta& meta, const Pairs&, Server* server) {
    if (meta.cmd == kWithheld) return withheld.push_back(meta);
    // For longer than a thread spins, so that the asker sleeps too.
    Pause(1);
    if (meta.cmd == kReleases) {
      for (const Meta& earlier : withheld) server->Response(earlier);
    }
    server->Response(meta);
  };
  RunNode(handle, [](Worker& worker) {
    const auto push = [&](int cmd) { return worker.ZPush({KeyOf(0)}, Bytes(1), {}, cmd); };
    Counter pushed;
    InThreads(kWaiters + 1, [&](int index) {
      if (index == kWaiters) {
        pushed.Await(kWaiters);
        for (int other = 0; other < kOthers; ++other) worker.Wait(push(kAnswered));
        return worker.Wait(push(kReleases));
      }
      const int request = push(kWithheld);
      pushed.Add();
      worker.Wait(request);
      rusage usage{};
      EXPECT_EQ(getrusage(RUSAGE_THREAD, &usage), 0);
      EXPECT(usage.ru_nvcsw < kOthers / 4);
    });
  });
}

// The server's handler is blocked, so all but a window of the pushes wait here.
CASE(queued_small_requests_take_little_memory_and_give_it_back) {
  constexpr long kPushes = 400'000;
  constexpr long kMostBytesEach = 300;
  Counter released;
  const auto release = [&] {
    Barrier(ps::kServerGroup + ps::kWorkerGroup);
    released.Add();
  };
  RunNode(
      [&](const Meta& meta, const Pairs& /*request*/, Server* server) {
        if (released.count() == 0) release();
        server->Response(meta);
      },
      [&](Worker& worker) {
        const Keys keys{KeyOf(0)};
        const Bytes vals(64);
        const long before = ResidentKiB();
        int last = 0;
        for (int number = 0; number < kPushes; ++number) last = worker.ZPush(keys, vals);
        const long queued_kib = ResidentKiB() - before;
        Say("bytes for each: " + std::to_string(queued_kib * 1024 / kPushes));
        EXPECT(queued_kib * 1024 <= kPushes * kMostBytesEach);
        release();
        worker.Wait(last);
        SleepUntil([&] { return ResidentKiB() - before < queued_kib / 8; });
      });
}

CASE(deleted_workers_leave_nothing_behind) {
  long before = 0;
  const auto handle = [&](const Meta& meta, const Pairs&, Server* server) {
    if (meta.customer_id == 300) before = ResidentKiB();
    if (meta.customer_id == 900) EXPECT(ResidentKiB() - before < 2048);
    server->Response(meta);
  };
  RunNode(handle, [&](Worker&) {
    for (int customer = 1; customer <= 900; ++customer) {
      Worker worker(0, customer);
      worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(customer % 2 == 0 ? kSmall : kMedium)));
      if (customer == 300) before = ResidentKiB();
    }
    EXPECT(ResidentKiB() - before < 2048);
  });
}

CASE(a_late_reply_to_a_deleted_worker_misses_its_successor) {
  enum { kWithheld, kOther, kAwaited };
  Meta withheld;
  const auto handle = [&](const Meta& meta, const Pairs& request, Server* server) {
    if (meta.cmd == kWithheld) {
      withheld = meta;
      return;
    }
    if (meta.cmd == kAwaited) server->Response(withheld, PairsOf(request.keys, Bytes(1, 'o')));
    server->Response(meta, PairsOf(request.keys, Bytes(1, 'n')));
  };
  RunNode(handle, [](Worker&) {
    Bytes pulled(1);
    Worker(0, 1).ZPull({KeyOf(0)}, &pulled, nullptr, kWithheld);
    for (int customer = 2; customer < 40; ++customer) const Worker unused(0, customer);
    Worker successor(0, 1);
    successor.Wait(successor.ZPull({KeyOf(0)}, &pulled, nullptr, kAwaited));
    EXPECT_EQ(pulled.data()[0], 'n');
  });
}

// Variant: `slow_handler`, or none if the link is slow.
CASE(pushes_keep_pace_with_their_receiver) {
  const auto handle = [](const Meta& meta, const Pairs&, Server* server) {
    if (Variant() == "slow_handler") Pause(2);
    server->Response(meta);
  };
  RunNode(handle, [](Worker& worker) {
    WaitForAll(worker, PushBlocks(worker));
    live_blocks.ExpectBounded();
  });
}

CASE(pushes_that_are_never_answered_let_go_of_their_values) {
  const auto handle = [](const Meta& meta, const Pairs&, Server* server) {
    if (meta.cmd != 0) server->Response(meta);
  };
  RunNode(handle, [](Worker& worker) {
    for (int index = 0; index < kBlocks; ++index) {
      worker.ZPush({KeyOf(0)}, live_blocks.Make());
      worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, 1));
    }
    live_blocks.ExpectBounded();
  });
}

// Variant: who answers. That is the `handler` of each pull, the `last_handler`, or a `thread`.
CASE(replies_keep_pace_with_their_link) {
  std::vector<Meta> pulls;
  std::thread thread;
  const auto answer_all = [&](Server* server) {
    for (const Meta& pull : pulls) server->Response(pull, PairsOf({KeyOf(0)}, live_blocks.Make()));
    pulls.clear();
  };
  const auto handle = [&](const Meta& meta, const Pairs&, Server* server) {
    pulls.push_back(meta);
    if (Variant() != "handler" && pulls.size() < kBlocks) return;
    if (Variant() != "thread") return answer_all(server);
    thread = std::thread(answer_all, server);
  };
  RunNode(handle, [](Worker& worker) {
    std::vector<Bytes> outputs(kBlocks);
    Ints requests;
    for (Bytes& output : outputs) requests.push_back(worker.ZPull({KeyOf(0)}, &output));
    WaitForAll(worker, requests);
    for (const Bytes& output : outputs) EXPECT_EQ(output.size(), kBlock);
  });
  if (thread.joinable()) thread.join();
  live_blocks.ExpectBounded();
}

// The handler blocks until the worker has made all its pushes. Variant: `plain`, `callback`, `priorities` or
// `views`.
CASE(a_full_queue_never_waits_for_the_peers_program) {
  const auto handle = [is_first = true](const Meta& meta, const Pairs&, Server* server) mutable {
    if (meta.cmd == 0 && std::exchange(is_first, false)) Barrier(ps::kWorkerGroup + ps::kServerGroup);
    server->Response(meta);
  };
  RunNode(handle, [](Worker& worker) {
    Ints pushes;
    const auto push_all = [&] {
      const Bytes view = Pages(kBlock);
      for (int index = 0; index < kBlocks / 4; ++index) {
        const int priority = Variant() == "priorities" ? index : 0;
        pushes.push_back(worker.ZPush({KeyOf(0)}, Variant() == "views" ? view : live_blocks.Make(), {}, 0,
                                      nullptr, priority));
      }
    };
    // Until the server has its handler, it takes requests without credit, and no queue would fill.
    worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, 1));
    if (Variant() == "callback") {
      worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, 1, push_all));
    } else {
      push_all();
    }
    Barrier(ps::kWorkerGroup + ps::kServerGroup);
    WaitForAll(worker, pushes);
  });
}

// Variant: the server makes its app `late`, or `never`.
CASE(requests_for_a_missing_app_are_kept_up_to_a_limit) {
  Join();
  if (ps::IsServer() && Variant() == "late") {
    Barrier(ps::kWorkerGroup + ps::kServerGroup);
    // The limit is 2 MiB, and credit lets 8 more in.
    EXPECT(ps::ext::GetStatistics().requests_queued <= 48);
    Server server(0);
    server.set_request_handle(AcknowledgeAll);
    return ps::Finalize(0);
  }
  if (ps::IsWorker()) {
    Worker worker(0, 0);
    const Ints pushes = PushBlocks(worker);
    if (Variant() == "late") {
      Linger();
      Barrier(ps::kWorkerGroup + ps::kServerGroup);
      WaitForAll(worker, pushes);
    } else {
      EXPECT_ERROR(kRejected, "PS_UNCLAIMED_BYTES=2097152", worker.Wait(pushes.back()));
    }
  }
  ps::Finalize(0);
}

// The server's first call of its handler lasts until the cue. The worker leaves with most of its pushes
// queued. Variant: how it leaves, by `finalize` or `exit`. With `abandoned`, the server leaves at the cue.
CASE(a_leaver_waits_for_a_slow_server) {
  constexpr int kPushes = kBlocks / 4;
  Join();
  if (ps::IsWorker()) {
    auto* const worker = new Worker(0, 0);
    for (int index = 0; index < kPushes; ++index) worker->ZPush({KeyOf(0)}, Bytes(kBlock));
    Say("leaving");
    if (Variant() != "exit") ps::Finalize(0, false);
    std::exit(0);
  }
  if (!ps::IsServer()) return ps::Finalize(0);
  int handled = 0;
  Server server(0);
  server.set_request_handle([&](const Meta& meta, const Pairs&, Server* self) {
    if (handled++ == 0) AwaitCue();
    self->Response(meta);
  });
  if (Variant() == "abandoned") {
    SleepUntil([] { return ps::ext::GetStatistics().requests_queued > 0; });
    Barrier(ps::kServerGroup);
    ps::Finalize(0, false);
    _exit(0);
  }
  ps::Finalize(0);
  EXPECT_EQ(handled, kPushes);
}

// Variant: what ends the reads. The worker's `main_thread` ends, or the server becomes another `user`.
CASE(large_values_go_on_when_memory_can_no_longer_be_read) {
  Join();
  if (ps::IsServer()) {
    if (Variant() == "user") EXPECT_EQ(setuid(61'234), 0);
    Server server(0);
    server.set_request_handle(Store());
    return ps::Finalize(0);
  }
  if (!ps::IsWorker()) return ps::Finalize(0);
  const auto work = [] {
    {
      Worker worker(0, 0);
      while (ps::ext::Links().at(0).path != "ring") ExpectRoundTrips(worker);
      ExpectRoundTrips(worker);
    }
    ps::Finalize(0);
    std::exit(0);
  };
  if (Variant() == "user") work();
  std::thread(work).detach();
  pthread_exit(nullptr);
}

// The job fails while the library has the last share of a pull's output.
CASE(no_deleter_runs_on_the_control_thread) {
  RunNode([](const Meta&, const Pairs&, Server*) { _exit(3); },
          [](Worker& worker) {
            Counter deleted;
            Bytes output;
            output.reset(new char[kSmall], kSmall, [&](const char* data) {
              std::array<char, 16> name{};
              pthread_getname_np(pthread_self(), name.data(), name.size());
              Say(std::string("the deleter runs on ") + name.data());
              delete[] data;
              deleted.Add();
            });
            Barrier(ps::kWorkerGroup);
            worker.ZPull({KeyOf(0)}, &output);
            output = Bytes();
            deleted.Await();
          });
}

}  // namespace conformance
