// Which thread runs what, and in which order.
#include "job.h"

namespace conformance {
namespace {

CASE(handlers_of_data_and_commands_take_turns) {
  constexpr int kEach = 200;
  std::atomic<bool> is_inside{false};
  std::map<int, int> next_of_sender;
  const auto take_turn = [&](int sender, int number) {
    EXPECT(!is_inside.exchange(true));
    EXPECT_EQ(number, next_of_sender[sender]++);
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    is_inside = false;
  };
  if (Role() != ps::Node::SERVER) {
    return RunNode(nullptr, [](Worker& worker) {
      Ints timestamps;
      for (int number = 0; number < kEach; number += 2) {
        timestamps.push_back(worker.ZPush({KeyOf(0)}, Bytes(kSmall), {}, number));
        timestamps.push_back(worker.Request(number + 1, "", ps::kServerGroup));
      }
      WaitForAll(worker, timestamps);
    });
  }
  Server server(0);
  server.set_request_handle([&](const Meta& meta, const Pairs&, Server*) {
    take_turn(meta.sender, meta.cmd);
    server.Response(meta);
  });
  SetCommandHandle(server, [&](const ps::SimpleData& command, ps::SimpleApp* app) {
    take_turn(command.sender, command.head);
    app->Response(command);
  });
  Join();
  ps::Finalize(0);
  for (int rank = 0; rank < ps::NumWorkers(); ++rank) EXPECT_EQ(next_of_sender[WorkerId(rank)], kEach);
}

CASE(barriers_go_on_while_a_handler_blocks) {
  constexpr int kPushes = 12;
  const Bytes vals = Pattern(kLarge, 1);
  Counter entered;
  Counter released;
  const auto pass_barriers = [] {
    for (int round = 0; round < 3; ++round) Barrier();
  };
  Join();
  if (ps::IsServer()) {
    Server server(0);
    server.set_request_handle([&](const Meta& meta, const Pairs& request, Server*) {
      entered.Add();
      released.Await();
      EXPECT_SAME(request.vals, vals);
      server.Response(meta);
    });
    entered.Await();
    pass_barriers();
    EXPECT_EQ(entered.count(), 1);
    released.Add();
    entered.Await(kPushes * ps::NumWorkers());
    return ps::Finalize(0);
  }
  Worker worker(0, 0);
  Ints timestamps(ps::IsWorker() ? kPushes : 0);
  for (int& timestamp : timestamps) timestamp = worker.ZPush({KeyOf(0)}, vals);
  pass_barriers();
  WaitForAll(worker, timestamps);
  ps::Finalize(0);
}

CASE(a_handler_may_wait_for_a_request_of_its_own) {
  Join();
  if (!ps::IsServer()) {
    Worker worker(0, 0);
    Bytes pulled;
    Barrier();
    if (ps::IsWorker()) {
      worker.Wait(worker.ZPull({KeyOf(0)}, &pulled));
      EXPECT_EQ(std::string(pulled.data(), pulled.size()), "from server 1");
    }
    return ps::Finalize(0);
  }
  std::string answer;
  Server server(0);
  SetCommandHandle(server, [](const ps::SimpleData& command, ps::SimpleApp* app) {
    app->Response(command, "from server " + std::to_string(ps::MyRank()));
  });
  server.set_response_handle([&](const ps::SimpleData& reply, ps::SimpleApp*) { answer = reply.body; });
  server.set_request_handle([&](const Meta& meta, const Pairs& request, Server*) {
    server.Wait(server.Request(0, "", ServerId(1)));
    server.Response(meta, PairsOf(request.keys, Bytes(answer.data(), answer.size())));
  });
  Barrier();
  ps::Finalize(0);
}

CASE(replies_come_late_from_other_threads_under_a_lock) {
  constexpr int kPulls = 60;
  constexpr int kThreads = 4;
  const auto value_of = [](int number) { return Pattern(kSizes[number % 3], number); };
  if (Role() != ps::Node::SERVER) {
    return RunNode(nullptr, [&](Worker& worker) {
      std::vector<Bytes> pulled(kPulls);
      Ints timestamps(kPulls);
      for (int number = 0; number < kPulls; ++number) {
        pulled[number] = OutputFor(kSizes[number % 3]);
        timestamps[number] = worker.ZPull({KeyOf(0, number)}, &pulled[number], nullptr, number);
      }
      WaitForAll(worker, timestamps);
      for (int number = 0; number < kPulls; ++number) EXPECT_SAME(pulled[number], value_of(number));
    });
  }
  // The handler takes these locks too, so a `Response` that ran it or waited for it would never return.
  std::mutex locks[kThreads];
  std::vector<Meta> waiting[kThreads];
  Counter arrived[kThreads];
  Server server(0);
  server.set_request_handle([&](const Meta& meta, const Pairs&, Server*) {
    const int engine = meta.cmd % kThreads;
    const std::lock_guard<std::mutex> lock(locks[engine]);
    waiting[engine].push_back(meta);
    arrived[engine].Add();
  });
  Join();
  InThreads(kThreads, [&](int engine) {
    for (int replied = 0; replied < kPulls / kThreads; ++replied) {
      arrived[engine].Await(std::min(replied + 3, kPulls / kThreads));
      const std::lock_guard<std::mutex> lock(locks[engine]);
      const Meta newest = waiting[engine].back();
      waiting[engine].pop_back();
      server.Response(newest, PairsOf({KeyOf(0, newest.cmd)}, value_of(newest.cmd)));
    }
  });
  ps::Finalize(0);
}

CASE(withheld_replies_block_no_later_request) {
  // More requests, and more bytes, than any table or window starts with.
  constexpr size_t kPushes = 6000;
  const auto size_of = [](int number) { return number % 400 == 0 ? kLarge : kSmall; };
  std::vector<Meta> withheld;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_SAME(request.vals, Pattern(size_of(meta.cmd), meta.cmd));
        withheld.push_back(meta);
        if (withheld.size() < kPushes * ps::NumWorkers()) return;
        for (const Meta& each : withheld) server->Response(each);
      },
      [&](Worker& worker) {
        Ints timestamps(kPushes);
        for (int number = 0; number < static_cast<int>(kPushes); ++number) {
          timestamps[number] = worker.ZPush({KeyOf(0)}, Pattern(size_of(number), number), {}, number);
        }
        WaitForAll(worker, timestamps);
      });
}

CASE(many_threads_share_one_worker) {
  constexpr int kThreads = 4;
  RunNode(Store(), [](Worker& worker) {
    InThreads(kThreads, [&](int thread) {
      const Keys keys = KeyOnEachServer(ps::MyRank() * kThreads + thread);
      for (int round = 0; round < 200; ++round) {
        const Bytes pushed = Pattern(kSmall * keys.size(), keys[0] * 1000 + round);
        Bytes pulled = OutputFor(pushed.size());
        worker.Wait(worker.ZPushPull(keys, pushed, &pulled));
        EXPECT_SAME(pulled, pushed);
      }
      ExpectRoundTrips(worker, keys);
    });
  });
}

// The test freezes the server before the worker's cue, and the worker before the server's.
CASE(sending_never_waits_for_the_peer) {
  constexpr int kRequests = 3000;
  const Bytes small = Pattern(kSmall, 1);
  const Bytes large = Pattern(kLarge, 2);
  const auto value_of = [&](int number) { return number % 150 == 0 ? large : small; };
  std::vector<Meta> withheld;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_SAME(request.vals, value_of(meta.cmd));
        withheld.push_back(meta);
        if (meta.cmd + 1 < kRequests) return;
        Say("received everything");
        AwaitCue();
        for (const Meta& each : withheld) server->Response(each, PairsOf(request.keys, value_of(each.cmd)));
        Say("sent everything");
      },
      [&](Worker& worker) {
        std::vector<Bytes> pulled(kRequests);
        Ints timestamps(kRequests);
        AwaitCue();
        for (int number = 0; number < kRequests; ++number) {
          pulled[number] = OutputFor(value_of(number).size());
          timestamps[number] =
              worker.ZPushPull({KeyOf(0)}, value_of(number), &pulled[number], nullptr, number);
        }
        Say("sent everything");
        WaitForAll(worker, timestamps);
        for (int number = 0; number < kRequests; ++number) EXPECT_SAME(pulled[number], value_of(number));
      });
}

CASE(a_callback_runs_once_after_every_server_has_replied) {
  enum Command { kAnswer, kWithholdOnServer1, kRelease };
  Meta withheld;
  Counter calls;
  RunNode(
      [&](const Meta& meta, const Pairs&, Server* server) {
        if (meta.cmd == kWithholdOnServer1 && ps::MyRank() == 1) {
          withheld = meta;
          return;
        }
        if (meta.cmd == kRelease) server->Response(withheld);
        server->Response(meta);
      },
      [&](Worker& worker) {
        const std::thread::id caller = std::this_thread::get_id();
        const int timestamp = worker.ZPush(KeyOnEachServer(), Bytes(2), {}, kWithholdOnServer1, [&, caller] {
          EXPECT(std::this_thread::get_id() != caller);
          calls.Add();
        });
        worker.Wait(worker.ZPush(KeyOnEachServer(), Bytes(2), {}, kAnswer, [] {}));
        EXPECT_EQ(calls.count(), 0);
        worker.Wait(worker.ZPush({KeyOf(1)}, Bytes(1), {}, kRelease));
        worker.Wait(timestamp);
      });
  EXPECT_EQ(calls.count(), ps::IsWorker() ? 1 : 0);
}

CASE(a_callback_may_make_requests) {
  RunNode(Store(), [](Worker& worker) {
    for (const int size : kSizes) {
      const Bytes pushed = Pattern(2 * size, size);
      Bytes pulled = OutputFor(pushed.size());
      Counter done;
      worker.ZPush(KeyOnEachServer(), pushed, {}, 0,
                   [&] { worker.ZPull(KeyOnEachServer(), &pulled, nullptr, 0, [&] { done.Add(); }); });
      done.Await();
      EXPECT_SAME(pulled, pushed);
    }
  });
}

// ps-lite copies a reply to its output just before the callback.
CASE(a_small_pulls_callback_finds_its_own_values_in_a_shared_output) {
  constexpr int kPulls = 100;
  RunNode([](const Meta& meta, const Pairs& request,
             Server* server) { server->Response(meta, PairsOf(request.keys, Pattern(kSmall, meta.cmd))); },
          [](Worker& worker) {
            Bytes pulled(kSmall);
            Ints timestamps(kPulls);
            for (int number = 0; number < kPulls; ++number) {
              timestamps[number] = worker.ZPull({KeyOf(0)}, &pulled, nullptr, number, [&pulled, number] {
                if (number == 0) Linger();
                EXPECT_SAME(pulled, Pattern(kSmall, number));
              });
            }
            WaitForAll(worker, timestamps);
          });
}

// The replies come at once, and one of them has a thread to wake.
CASE(small_pulls_fill_a_shared_output_in_their_order) {
  constexpr int kPulls = 40;
  std::vector<Meta> pulls;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        pulls.push_back(meta);
        if (pulls.size() < kPulls) return;
        Linger();
        for (const Meta& pull : pulls)
          server->Response(pull, PairsOf(request.keys, Pattern(kSmall, pull.cmd)));
      },
      [](Worker& worker) {
        Bytes pulled(kSmall);
        Ints timestamps(kPulls);
        for (int number = 0; number < kPulls; ++number)
          timestamps[number] = worker.ZPull({KeyOf(0)}, &pulled, nullptr, number);
        worker.Wait(timestamps[kPulls - 2]);
        WaitForAll(worker, timestamps);
        EXPECT_SAME(pulled, Pattern(kSmall, kPulls - 1));
      });
}

// The callback may run before the call that has made its request returns.
CASE(a_callback_may_delete_its_worker) {
  RunNode(Store(), [](Worker&) {
    for (int customer = 1; customer <= 50; ++customer) {
      Counter deleted;
      auto* const worker = new Worker(0, customer);
      worker->ZPush({KeyOf(0)}, Bytes(kSmall), {}, 0, [worker, &deleted] {
        delete worker;
        deleted.Add();
      });
      deleted.Await();
    }
  });
}

// Worker 0 streams until the server has handled the others, whose links it has stopped counting as active.
CASE(a_worker_that_has_been_quiet_is_served_beside_a_busy_one) {
  constexpr int kRounds = 3;
  int quiet_requests = 0;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        quiet_requests += meta.push ? 1 : 0;
        const bool is_over = quiet_requests == kRounds * (ps::NumWorkers() - 1);
        server->Response(meta, meta.push ? Pairs() : PairsOf(request.keys, Bytes(1, is_over ? 1 : 0)));
      },
      [](Worker& worker) {
        for (int round = 0; round < kRounds && ps::MyRank() > 0; ++round) {
          Linger();
          worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(kSmall)));
        }
        for (Bytes is_over(1); ps::MyRank() == 0 && is_over[0] == 0;)
          worker.Wait(worker.ZPull({KeyOf(0)}, &is_over));
      });
}

CASE(wait_returns_after_the_callback_has_finished) {
  RunNode(Store(), [](Worker& worker) {
    Counter began;
    Counter finished;
    const Worker::Callback slow = [&] {
      began.Add();
      Linger();
      finished.Add();
    };
    worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(kSmall), {}, 0, slow));
    EXPECT_EQ(finished.count(), 1);
    const int timestamp = worker.ZPush({KeyOf(0)}, Bytes(kLarge), {}, 0, slow);
    began.Await(2);
    worker.Wait(timestamp);
    EXPECT_EQ(finished.count(), 2);
  });
}

CASE(requests_that_nobody_waits_for_are_freed) {
  RunNode(Store(), [](Worker& worker) {
    constexpr int kBatch = 500;
    const Keys keys{KeyOf(0)};
    const Bytes vals(kSmall);
    const auto freed = std::make_shared<Counter>();
    uint64_t warm_bytes = 0;
    for (int batch = 1; batch <= 100; ++batch) {
      for (int request = 0; request < kBatch; ++request) {
        const std::shared_ptr<void> token(nullptr, [freed](void*) { freed->Add(); });
        worker.ZPush(keys, vals, {}, 0, [token] {});
      }
      freed->Await(batch * kBatch);
      if (batch == 1) warm_bytes = ps::ext::GetStatistics().pool_bytes;
    }
    // Keeping even the smallest block for each request would take three times as much.
    EXPECT(ps::ext::GetStatistics().pool_bytes < warm_bytes + (4 << 20));
  });
}

CASE(a_request_that_reaches_no_server_completes_in_the_caller) {
  RunNode(
      [](const Meta&, const Pairs&, Server*) { EXPECT(false); },
      [](Worker& worker) {
        std::vector<std::thread::id> callers;
        const auto note = [&] { callers.push_back(std::this_thread::get_id()); };
        Bytes pulled;
        const Ints timestamps{worker.ZPush({}, {}, {}, 0, note), worker.ZPull({}, &pulled, nullptr, 0, note)};
        EXPECT(callers == std::vector<std::thread::id>(2, std::this_thread::get_id()));
        WaitForAll(worker, timestamps);
        EXPECT(pulled.empty());
      });
}

CASE(each_senders_requests_keep_their_order) {
  constexpr int kRequests = 60;
  std::map<int, int> next_of_sender;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_EQ(meta.cmd, next_of_sender[meta.sender]++);
        EXPECT_SAME(request.vals, Pattern(kSizes[meta.cmd % 3], meta.sender + meta.cmd));
        server->Response(meta);
      },
      [](Worker& worker) {
        Ints timestamps(kRequests);
        for (int number = 0; number < kRequests; ++number) {
          timestamps[number] =
              worker.ZPush({KeyOf(0)}, Pattern(kSizes[number % 3], MyId() + number), {}, number);
        }
        WaitForAll(worker, timestamps);
      });
}

CASE(the_sender_is_the_workers_node_id) {
  std::map<int, int> requests_of_sender;
  RunNode(
      [&](const Meta& meta, const Pairs&, Server* server) {
        EXPECT_EQ(meta.sender, WorkerId(meta.cmd));
        ++requests_of_sender[meta.sender];
        server->Response(meta);
      },
      [](Worker& worker) {
        for (const int size : kSizes)
          worker.Wait(worker.ZPush(KeyOnEachServer(), Bytes(size), {}, ps::MyRank()));
      });
  if (ps::IsServer()) EXPECT(requests_of_sender == std::map<int, int>{{9, 3}, {11, 3}, {13, 3}});
}

/// Makes a push of each priority, whose command is its number.
Ints PushWithPriorities(Worker& worker, const Ints& priorities, int size) {
  Ints timestamps;
  for (const int priority : priorities) {
    const int number = static_cast<int>(timestamps.size());
    timestamps.push_back(worker.ZPush({KeyOf(0)}, Pattern(size, number), {}, number, nullptr, priority));
  }
  return timestamps;
}

CASE(higher_priorities_go_first_and_equal_ones_in_order) {
  constexpr int kBlocker = -1;
  const Ints priorities = {0, 5, -3, 5, 0, 9, -3, 0, 5, -7};
  Ints order;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        server->Response(meta);
        if (meta.cmd == kBlocker) {
          Barrier(ps::kServerGroup + ps::kWorkerGroup);
          return SleepUntil([&] { return ps::ext::GetStatistics().messages_received > priorities.size(); });
        }
        EXPECT_EQ(request.priority, priorities.at(meta.cmd));
        EXPECT_SAME(request.vals, Pattern(kSmall, meta.cmd));
        order.push_back(meta.cmd);
      },
      [&](Worker& worker) {
        worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, kBlocker));
        const Ints timestamps = PushWithPriorities(worker, priorities, kSmall);
        Barrier(ps::kServerGroup + ps::kWorkerGroup);
        WaitForAll(worker, timestamps);
      });
  if (ps::IsServer()) EXPECT_SAME(order, Ints{5, 1, 3, 8, 0, 4, 7, 2, 6, 9});
}

/// The server is frozen while the worker pushes, so most values are still with the worker.
CASE(a_higher_priority_overtakes_large_values_that_are_not_yet_sent) {
  constexpr int kUrgent = 32;
  Ints priorities(kUrgent, 0), order;
  priorities.push_back(1);
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_EQ(request.priority, priorities.at(meta.cmd));
        EXPECT_SAME(request.vals, Pattern(kLarge, meta.cmd));
        order.push_back(meta.cmd);
        server->Response(meta);
      },
      [&](Worker& worker) {
        AwaitCue();
        const Ints timestamps = PushWithPriorities(worker, priorities, kLarge);
        Say("sent everything");
        WaitForAll(worker, timestamps);
      });
  if (!ps::IsServer()) return;
  EXPECT_EQ(order.size(), priorities.size());
  const auto urgent = std::find(order.begin(), order.end(), kUrgent);
  EXPECT(urgent - order.begin() < kUrgent / 2);
  order.erase(urgent);
  EXPECT(std::is_sorted(order.begin(), order.end()));
}

}  // namespace
}  // namespace conformance
