// Calls, replies and settings that are wrong. Each must be named, and leave the job able to go on.
#include <climits>

#include "job.h"

namespace conformance {
namespace {

CASE(says_why_it_cannot_start) {
  try {
    ps::Start(0);
  } catch (const dmlc::Error& error) {
    return Say(std::string("Start threw: ") + error.what());
  }
  EXPECT(false);
}

CASE(start_can_be_tried_again_after_a_bad_setting) {
  ps::Environment::Init({{"PS_PEER_TIMEOUT", "soon"}});
  EXPECT_ERROR(kConfig, "PS_PEER_TIMEOUT=\"soon\"", ps::Start(0));
  ps::Environment::Init({});
  RunNode(Store(), [](Worker& worker) { ExpectRoundTrips(worker); });
}

CASE(requests_before_start_and_after_finalize_are_refused) {
  if (Role() != ps::Node::WORKER) return RunNode(Store(), nullptr);
  Worker worker(0, 0);
  const auto expect_refusals = [&](const char* reason) {
    Bytes pulled;
    EXPECT_ERROR(kMisuse, reason, worker.ZPush({0}, Bytes(1)));
    EXPECT_ERROR(kMisuse, reason, worker.ZPull({0}, &pulled));
    EXPECT_ERROR(kMisuse, reason, worker.Request(0, "", ps::kServerGroup));
  };
  expect_refusals("not been started");
  EXPECT_ERROR(kMisuse, "not been started", Barrier());
  Join();
  ExpectRoundTrips(worker);
  ps::Finalize(0);
  expect_refusals("finalized");
}

CASE(bad_arguments_are_refused_at_the_call) {
  RunNode(Store(), [](Worker& worker) {
    const Keys keys = KeyOnEachServer();
    const auto never = [] { EXPECT(false); };
    Bytes vals(4);
    Lens three_lens(3);
    EXPECT_ERROR(kMisuse, "3 lens for 2 keys", worker.ZPush(keys, vals, {1, 1, 2}, 0, never));
    EXPECT_ERROR(kMisuse, "lens add up to 6, and there are 4 values", worker.ZPush(keys, vals, {3, 3}));
    EXPECT_ERROR(kMisuse, "lens[1] is -1", worker.ZPush(keys, vals, {5, -1}));
    EXPECT_ERROR(kMisuse, "3 values do not divide among 2 keys", worker.ZPush(keys, Bytes(3), {}, 0, never));
    EXPECT_ERROR(kMisuse, "no server gets the key", worker.ZPush({ps::kMaxKey}, vals));
    EXPECT_ERROR(kMisuse, "null", worker.ZPull(keys, nullptr));
    EXPECT_ERROR(kMisuse, "null", worker.ZPushPull(keys, vals, nullptr));
    EXPECT_ERROR(kMisuse, "null", worker.Pull({KeyOf(0)}, nullptr));
    EXPECT_ERROR(kMisuse, "3 elements for 2 keys", worker.ZPull(keys, &vals, &three_lens));
    EXPECT_ERROR(kMisuse, "no node 12", worker.Request(0, "", ServerId(2)));
    EXPECT_ERROR(kMisuse, "barrier", Barrier(ps::kServerGroup));
    EXPECT_ERROR(kMisuse, "exists already", Worker(0, 0));
    EXPECT_EQ(ps::ext::GetStatistics().messages_sent, 0);
    ExpectRoundTrips(worker);
  });
}

CASE(waiting_for_a_timestamp_never_issued_is_refused) {
  RunNode(Store(), [](Worker& worker) {
    EXPECT_ERROR(kMisuse, "timestamp 0", worker.Wait(0));
    const int timestamp = worker.ZPush({KeyOf(0)}, Bytes(1));
    for (const int wrong : {timestamp + 1, -1, INT_MAX}) {
      EXPECT_ERROR(kMisuse, "timestamp " + std::to_string(wrong), worker.Wait(wrong));
    }
    WaitForAll(worker, {timestamp, timestamp});
  });
}

CASE(a_callback_cannot_wait_for_another_callback) {
  RunNode(Store(), [](Worker& worker) {
    int inner = -1;
    bool has_inner_run = false;
    worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, 0, [&] {
      inner = worker.ZPush({KeyOf(0)}, Bytes(1), {}, 0, [&] { has_inner_run = true; });
      EXPECT_ERROR(kMisuse, "a callback cannot wait", worker.Wait(inner));
      // These have no callback, and so do not need this thread.
      ExpectRoundTrips(worker);
    }));
    worker.Wait(inner);
    EXPECT(has_inner_run);
  });
}

// The test sets PS_MAX_MESSAGE_BYTES=2MiB.
CASE(a_message_over_the_limit_is_refused_at_the_call) {
  constexpr size_t kLimit = 2 << 20;
  constexpr char kReason[] = "exceeds PS_MAX_MESSAGE_BYTES=2097152";
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_SAME(request.vals, Pattern(kLimit - sizeof(ps::Key), 1));
        EXPECT_ERROR(kMisuse, kReason, server->Response(meta, PairsOf(request.keys, Bytes(kLimit))));
        server->Response(meta);
      },
      [&](Worker& worker) {
        EXPECT_ERROR(kMisuse, kReason, worker.ZPush({KeyOf(0)}, Bytes(kLimit - sizeof(ps::Key) + 1)));
        EXPECT_ERROR(kMisuse, kReason, worker.Request(0, std::string(kLimit + 1, 'x'), ps::kServerGroup));
        worker.Wait(worker.ZPush({KeyOf(0)}, Pattern(kLimit - sizeof(ps::Key), 1)));
      });
}

CASE(a_reply_that_does_not_fit_fails_only_its_request) {
  enum Flaw { kNone, kTooLong, kNoKeys, kExtraKey, kNoLens };
  Store store;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        if (meta.cmd == kNone) return store(meta, request, server);
        Pairs reply = PairsOf(request.keys, Bytes(meta.val_len + (meta.cmd == kTooLong ? 1 : 0), 'r'));
        if (meta.cmd == kNoKeys) reply.keys.clear();
        if (meta.cmd == kExtraKey) reply.keys = {1, 2};
        server->Response(meta, reply);
      },
      [](Worker& worker) {
        for (const int size : kSizes) {
          const Bytes memory(size + 1, 'x');
          Bytes vals = memory.segment(0, size);
          Lens lens;
          const auto pull = [&](Flaw flaw, Lens* out) {
            worker.Wait(worker.ZPull({KeyOf(0)}, &vals, out, flaw));
          };
          EXPECT_ERROR(kBadReply, "has room for " + std::to_string(size), pull(kTooLong, nullptr));
          EXPECT_ERROR(kBadReply, "0 keys for 1 asked", pull(kNoKeys, nullptr));
          EXPECT_ERROR(kBadReply, "2 keys for 1 asked", pull(kExtraKey, nullptr));
          EXPECT_ERROR(kBadReply, "lens were asked for", pull(kNoLens, &lens));
          EXPECT_EQ(memory.back(), 'x');
        }
        ExpectRoundTrips(worker);
      });
}

CASE(waits_for_a_callback_whose_reply_does_not_fit) {
  Counter handled;
  if (Variant() == "with_error_handler") {
    ps::ext::SetErrorHandler([&](const ps::ext::Error& error) {
      EXPECT(error.kind() == ps::ext::ErrorKind::kBadReply);
      handled.Add();
    });
  }
  RunNode([](const Meta& meta, const Pairs& request,
             Server* server) { server->Response(meta, PairsOf(request.keys, Bytes(9))); },
          [&](Worker& worker) {
            Bytes vals(8);
            AwaitCue();
            worker.ZPull({KeyOf(0)}, &vals, nullptr, 0, [] { EXPECT(false); });
            handled.Await();
          });
}

CASE(a_second_reply_to_one_request_is_ignored) {
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        for (const int seed : {1, 2}) server->Response(meta, PairsOf(request.keys, Pattern(meta.cmd, seed)));
      },
      [](Worker& worker) {
        for (const int size : kSizes) {
          Bytes vals(size);
          worker.Wait(worker.ZPull({KeyOf(0)}, &vals, nullptr, size));
          // Its reply comes after the stray one.
          worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1)));
          EXPECT_SAME(vals, Pattern(size, 1));
        }
      });
}

}  // namespace
}  // namespace conformance
