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

CASE(replies_that_would_shift_rows_fail_a_pull_without_lens) {
  enum Flaw { kNoValues, kWider, kOneMore };
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        const size_t size = kMedium * request.keys.size();
        const size_t flawed[] = {0, 2 * size, size + 1};
        server->Response(meta, PairsOf(request.keys, Bytes(ps::MyRank() == 0 ? flawed[meta.cmd] : size)));
      },
      [](Worker& worker) {
        for (const Keys& keys :
             {Keys{KeyOf(0), KeyOf(0, 1), KeyOf(1)}, Keys{KeyOf(0), KeyOf(1), KeyOf(0, 1)}}) {
          Bytes vals(5 * kMedium);
          const auto pull = [&](Flaw flaw) { worker.Wait(worker.ZPull(keys, &vals, nullptr, flaw)); };
          EXPECT_ERROR(kBadReply, "server 0 sent no values for 2 keys", pull(kNoValues));
          EXPECT_ERROR(kBadReply, "server 0 sent 40000 values for each key and server 1 sent 20000",
                       pull(kWider));
          EXPECT_ERROR(kBadReply, "server 0 sent 40001 values that are not equally many", pull(kOneMore));
        }
      });
}

CASE(a_handler_may_reject_a_request_which_fails_alone) {
  constexpr int kBad = 13;
  const auto is_bad = [](int cmd) { return cmd == kBad && ps::MyRank() == 1; };
  if (Role() == ps::Node::SERVER) {
    Store store;
    Server server(0);
    server.set_request_handle([&](const Meta& meta, const Pairs& request, Server*) {
      is_bad(meta.cmd) ? ps::ext::Reject(&server, meta, "no such table") : store(meta, request, &server);
    });
    SetCommandHandle(server, [&](const ps::SimpleData& command, ps::SimpleApp* app) {
      is_bad(command.head) ? ps::ext::Reject(app, command, std::string(kLarge, 'r')) : app->Response(command);
    });
    Join();
    return ps::Finalize(0);
  }
  RunNode(nullptr, [](Worker& worker) {
    constexpr char kReason[] = "failed: server 1 rejected it: no such table";
    const Keys keys = KeyOnEachServer();
    for (const int size : kSizes) {
      Bytes vals(2 * size);
      EXPECT_ERROR(kRejected, kReason, worker.Wait(worker.ZPush(keys, vals, {}, kBad)));
      EXPECT_ERROR(kRejected, kReason, worker.Wait(worker.ZPull(keys, &vals, nullptr, kBad)));
      EXPECT_ERROR(kRejected, kReason, worker.Wait(worker.ZPushPull(keys, vals, &vals, nullptr, kBad)));
    }
    EXPECT_ERROR(kRejected, kReason,
                 worker.Wait(worker.ZPush(keys, Bytes(2), {}, kBad, [] { EXPECT(false); })));

    Ints answered;
    worker.set_response_handle(
        [&](const ps::SimpleData& reply, ps::SimpleApp*) { answered.push_back(reply.sender); });
    EXPECT_ERROR(kRejected, "the command 13 failed: server 1 rejected it: rrr",
                 worker.Wait(worker.Request(kBad, "", ps::kServerGroup)));
    EXPECT_SAME(answered, Ints{ServerId(0)});
    ExpectRoundTrips(worker);
  });
}

template <typename Val>
void ExpectTypeToBeRejected(const std::string& name) {
  const std::string reason = "the worker's values are " + name + ", and the server's are float (f32)";
  ps::KVWorker<Val> worker(0, 1);
  std::vector<Val> vals(1, 1);
  EXPECT_ERROR(kRejected, reason, worker.Wait(worker.Push({1}, vals)));
  EXPECT_ERROR(kRejected, reason, worker.Wait(worker.Push({1}, std::vector<Val>(kMedium))));
  EXPECT_ERROR(kRejected, reason, worker.Wait(worker.Pull({1}, &vals)));
  worker.Wait(worker.Push({1}, {}));
}

CASE(values_of_another_numeric_type_are_rejected_and_bytes_are_not) {
  Join();
  if (!ps::IsWorker()) {
    ps::KVServerDefaultHandle<float> sum;
    ps::KVServer<float> server(0);
    server.set_request_handle([&](const Meta& meta, const ps::KVPairs<float>& request, ps::KVServer<float>*) {
      meta.push&& request.vals.empty() ? server.Response(meta) : sum(meta, request, &server);
    });
    return ps::Finalize(0);
  }
  ExpectTypeToBeRejected<double>("double (f64)");
  ExpectTypeToBeRejected<int>("int32_t (i32)");
  ExpectTypeToBeRejected<unsigned long long>("uint64_t (u64)");
  ps::KVWorker<uint8_t> worker(0, 0);
  const ps::SArray<uint8_t> bytes(ps::SArray<float>{1.5F});
  ps::SArray<uint8_t> pulled;
  EXPECT_ERROR(kRejected, "its values have 3 bytes, and the server's have 4 each",
               worker.Wait(worker.ZPush({1}, bytes.segment(0, 3))));
  EXPECT_ERROR(kRejected, "one value for each key, and got 2 for 1",
               worker.Wait(worker.Push({1}, std::vector<uint8_t>(8))));
  worker.Wait(worker.ZPushPull({1}, bytes, &pulled));
  EXPECT_SAME(pulled, bytes);
  ps::Finalize(0);
}

CASE(a_push_of_another_type_leaves_the_receive_buffer_alone) {
  const ps::SArray<float> buffer(kMedium, 1.5F);
  Join();
  if (!ps::IsWorker()) {
    ps::KVServer<float> server(0);
    server.RegisterRecvBufferWithRank(0, {1}, buffer);
    server.set_request_handle(
        [](const Meta&, const ps::KVPairs<float>&, ps::KVServer<float>*) { EXPECT(false); });
    Barrier();
    ps::Finalize(0);
    return EXPECT_SAME(buffer, ps::SArray<float>(kMedium, 1.5F));
  }
  Barrier();
  ps::KVWorker<double> worker(0, 0);
  for (const int count : {1, kMedium / 2, kMedium})
    EXPECT_ERROR(kRejected, "double (f64)", worker.Wait(worker.Push({1}, std::vector<double>(count))));
  ps::Finalize(0);
}

CASE(accept_refuses_a_sender_that_is_not_in_the_job) {
  RunNode(Store(), [](Worker& worker) {
    ps::Message command;
    command.meta.app_id = command.meta.customer_id = command.meta.timestamp = 0;
    command.meta.request = command.meta.simple_app = true;
    for (const int sender : {ServerId(1), WorkerId(500), ps::Meta::kEmpty}) {
      command.meta.sender = sender;
      EXPECT_ERROR(kMisuse, "no node " + std::to_string(sender), worker.get_customer()->Accept(command));
    }
    Counter heard;
    SetCommandHandle(worker, [&](const ps::SimpleData& received, ps::SimpleApp*) {
      EXPECT_EQ(received.sender, ServerId(0));
      heard.Add();
    });
    command.meta.sender = ServerId(0);
    worker.get_customer()->Accept(command);
    heard.Await();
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
