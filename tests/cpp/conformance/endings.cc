// Parts for the nodes of a job that stalls or ends early. The tests cast them, and judge what they say.
#include <cstdlib>

#include "job.h"

namespace conformance {
namespace {

void ExpectEveryCallToThrow(Worker& worker) {
  Bytes pulled;
  EXPECT_ERROR(kJobFailed, kFailed, worker.ZPush({KeyOf(0)}, Bytes(1)));
  EXPECT_ERROR(kJobFailed, kFailed, worker.ZPull({KeyOf(0)}, &pulled));
  EXPECT_ERROR(kJobFailed, kFailed, worker.Request(0, "", ps::kServerGroup));
  EXPECT_ERROR(kJobFailed, kFailed, Barrier());
}

void SetErrorHandlerIfAsked() {
  if (Variant() != "with_error_handler") return;
  ps::ext::SetErrorHandler([](const ps::ext::Error& error) { Say(std::string("handled: ") + error.what()); });
}

void Withhold(const Meta& meta, const Pairs& /*request*/, Server* /*server*/) {
  Say("withholding " + std::to_string(meta.timestamp) + " from node " + std::to_string(meta.sender));
}

void PushWithCallback(Worker& worker) {
  worker.ZPush({KeyOf(0)}, Bytes(kLarge), {}, 0, [] { EXPECT(false); });
}

// Leaving in order.

/// The variant says how.
void Leave() {
  if (Variant() == "exit") std::exit(0);
  ps::Finalize(0, false);
}

CASE(leaves) {
  Join();
  Leave();
}

CASE(pushes_and_leaves_without_waiting) {
  Join();
  Worker worker(0, 0);
  worker.ZPush({KeyOf(0, 1)}, Pattern(kLarge, 1));
  Leave();
}

CASE(carries_on_without_worker_1) {
  RunNode(nullptr, [](Worker& worker) {
    AwaitCue();
    EXPECT_ERROR(kPeerLeft, "needs worker 1 (", Barrier(ps::kWorkerGroup));
    EXPECT_ERROR(kPeerLeft, "needs worker 1 (", worker.Wait(worker.Request(0, "", WorkerId(1))));
    ExpectRoundTrips(worker);
  });
}

// The variant says how many there are, if more than one.
CASE(expects_the_leavers_push) {
  Counter pushes;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_SAME(request.vals, Pattern(kLarge, 1));
        pushes.Add();
        server->Response(meta);
      },
      nullptr);
  EXPECT_EQ(pushes.count(), Variant().empty() ? 1 : std::stoi(Variant()));
}

CASE(leaves_without_answering) {
  Counter requests;
  Server server(0);
  server.set_request_handle([&](const Meta&, const Pairs&, Server*) { requests.Add(); });
  Join();
  requests.Await();
  Leave();
}

CASE(carries_on_without_server_1) {
  RunNode(nullptr, [](Worker& worker) {
    for (const int size : {kLarge, kSmall}) {
      EXPECT_ERROR(kPeerLeft, "needs server 1 (", worker.Wait(worker.ZPush(KeyOnEachServer(), Bytes(size))));
    }
    ExpectRoundTrips(worker, {KeyOf(0)});
  });
}

// Causes of failure.

CASE(exits_on_cue) {
  Join();
  AwaitCue();
  if (Variant() == "without_exit_hooks") _exit(0);
  std::exit(3);
}

CASE(fails_a_check_in_its_handler_on_cue) {
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        Withhold(meta, request, server);
        AwaitCue();
        CHECK(false) << "the optimizer broke";
      },
      nullptr);
}

CASE(throws_in_a_callback_on_cue) {
  RunNode(nullptr, [](Worker& worker) {
    AwaitCue();
    worker.Wait(
        worker.ZPush({KeyOf(0)}, Bytes(1), {}, 0, [] { throw std::logic_error("the callback broke"); }));
  });
}

// Where a failure or a stall finds a node.

CASE(withholds_replies) {
  SetErrorHandlerIfAsked();
  RunNode(Withhold, [](Worker&) {});
  Say("Finalize returned");
}

CASE(waits_for_a_reply) {
  RunNode(nullptr, [](Worker& worker) {
    const auto usurper = [](void* /*context*/, pslite_status /*status*/) {};
    EXPECT_EQ(pslite_node_on_failure(ps::Postoffice::Get()->c_handle().get(), usurper, nullptr),
              PSLITE_ERROR_MISUSE);
    if (Variant() == "on_cue") AwaitCue();
    SayFailureOf("Wait", [&] { worker.Wait(worker.ZPush(KeyOnEachServer(5), Bytes(kLarge))); });
    ExpectEveryCallToThrow(worker);
  });
}

CASE(waits_in_a_barrier) {
  RunNode(nullptr, [](Worker& worker) {
    SayFailureOf("Barrier", [] { Barrier(ps::kWorkerGroup); });
    ExpectEveryCallToThrow(worker);
  });
}

CASE(waits_outside_the_library) {
  SetErrorHandlerIfAsked();
  Server server(0);
  server.set_request_handle(Withhold);
  Join();
  AwaitCue();
  ps::Finalize(0);
  Say("Finalize returned");
}

CASE(waits_for_a_callback) {
  SetErrorHandlerIfAsked();
  RunNode(nullptr, [](Worker& worker) {
    PushWithCallback(worker);
    AwaitCue();
  });
}

CASE(takes_the_error_with_a_callback_pending) {
  RunNode(nullptr, [](Worker& worker) {
    PushWithCallback(worker);
    SayFailureOf("Wait", [&] { worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1))); });
    AwaitCue();
  });
}

CASE(streams_large_values) {
  RunNode([](const Meta& meta, const Pairs& request, Server* server) { server->Response(meta, request); },
          [](Worker& worker) {
            const Bytes pushed = Pattern(4 * kLarge, 1);
            Bytes pulled(pushed.size());
            SayFailureOf("Wait", [&] {
              for (int round = 0;; ++round) {
                worker.Wait(worker.ZPushPull({KeyOf(0)}, pushed, &pulled));
                EXPECT_SAME(pulled, pushed);
                if (round == 2) Say("streaming");
              }
            });
          });
}

CASE(blocks_in_its_handler_until_the_cue) {
  Store store;
  bool is_first = true;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        if (std::exchange(is_first, false)) AwaitCue();
        store(meta, request, server);
      },
      nullptr);
}

CASE(makes_its_server_and_then_its_handler_on_cues) {
  Join();
  AwaitCue();
  Server server(0);
  AwaitCue();
  server.set_request_handle(Store());
  ps::Finalize(0);
}

CASE(enters_a_barrier_of_workers) {
  RunNode(Store(), [](Worker&) {
    if (Variant() == "on_cue") AwaitCue();
    Barrier(ps::kWorkerGroup);
  });
}

// The server answers a key once every worker has pushed it. The variant is this worker's number of batches.
CASE(trains_in_step) {
  std::map<ps::Key, std::vector<Meta>> arrivals;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        std::vector<Meta>& waiting = arrivals[request.keys[0]];
        waiting.push_back(meta);
        if (static_cast<int>(waiting.size()) < ps::NumWorkers()) return;
        for (const Meta& asker : waiting) server->Response(asker);
      },
      [](Worker& worker) {
        for (int batch = 0; batch < std::stoi(Variant()); ++batch)
          worker.Wait(worker.ZPush({KeyOf(0, 100 + batch)}, Bytes(1)));
      });
}

CASE(sees_its_pending_requests) {
  RunNode(Withhold, [](Worker& worker) {
    // A small push takes memory of the pool only for its callback.
    const Ints timestamps = {worker.ZPush({KeyOf(0, 7)}, Bytes(kSmall)),
                             worker.ZPush({KeyOf(0, 8)}, Bytes(kSmall), {}, 0, [] {})};
    const std::vector<ps::ext::PendingRequest> pending = ps::ext::PendingRequests(1);
    EXPECT_EQ(pending.size(), 1);
    EXPECT_EQ(pending[0].timestamp, timestamps[0]);
    EXPECT_EQ(pending[0].description, "the push of key 7");
    EXPECT_SAME(pending[0].awaited, Ints{ServerId(0)});
    const ps::ext::Statistics statistics = ps::ext::GetStatistics();
    EXPECT_EQ(statistics.requests_pending, 2);
    EXPECT(statistics.pool_used_bytes > 0 && statistics.pool_used_bytes <= statistics.pool_bytes);
  });
}

// Memory after a failure.

CASE(pushes_every_size) {
  RunNode(nullptr, [](Worker& worker) {
    for (const int size : kSizes) worker.Wait(worker.ZPush({KeyOf(0)}, Pattern(size, 1)));
    Say("pushed");
    AwaitCue();
  });
}

CASE(checks_its_data_after_the_failure) {
  std::vector<Bytes> kept;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        kept.push_back(request.vals);
        server->Response(meta);
      },
      nullptr);
  EXPECT_EQ(kept.size(), std::size(kSizes));
  for (Bytes& vals : kept) {
    EXPECT_SAME(vals, Pattern(vals.size(), 1));
    std::fill(vals.begin(), vals.end(), 0);
  }
  kept.clear();
  Say("the data is intact");
}

// The test freezes server 0 before the first cue, and thaws it once the buffers are in other use.
CASE(reuses_the_buffers_of_failed_requests) {
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_SAME(request.vals, Pattern(request.vals.size(), 1));
        server->Response(meta, request);
      },
      [](Worker& worker) {
        constexpr int kRequests = 12;
        std::vector<Bytes> inputs(kRequests);
        std::vector<Bytes> outputs(kRequests);
        Ints timestamps(kRequests);
        AwaitCue();
        for (int number = 0; number < kRequests; ++number) {
          inputs[number] = Pattern(kSizes[2 - number % 3], 1);
          outputs[number] = Pages(inputs[number].size());
          timestamps[number] = worker.ZPushPull({KeyOf(0)}, inputs[number], &outputs[number]);
        }
        Say("sent everything");
        for (int number = 0; number < kRequests; ++number) {
          EXPECT_ERROR(kJobFailed, kFailed, worker.Wait(timestamps[number]));
          std::fill(inputs[number].begin(), inputs[number].end(), 0);
          Forbid(outputs[number]);
        }
        Say("reused the buffers");
        AwaitCue();
      });
}

}  // namespace
}  // namespace conformance
