// A server whose handler runs on several threads.
#include <atomic>
#include <memory>

#include "job.h"
#include "ps/ext.h"

namespace conformance {
namespace {

// The first request of each worker returns only once those of all are being handled.
CASE(handler_threads_serve_workers_side_by_side_and_each_in_order) {
  constexpr int kEach = 300;
  constexpr int kCommandPeriod = 50;
  if (Role() != ps::Node::SERVER) {
    return RunNode(nullptr, [](Worker& worker) {
      Ints timestamps;
      for (int number = 0; number < kEach; ++number) {
        const bool is_command = number % kCommandPeriod == kCommandPeriod - 1;
        const Bytes vals = Pattern(number % 20 == 1 ? kLarge : kSmall, MyId() + number);
        timestamps.push_back(is_command ? worker.Request(number, "", ps::kServerGroup)
                                        : worker.ZPush({KeyOf(0)}, vals, {}, number));
        // A command of one worker would wait for the first request of another.
        if (number == 0) worker.Wait(timestamps.back());
      }
      WaitForAll(worker, timestamps);
    });
  }
  Join();
  Counter first_requests;
  std::atomic<int> inside{0};
  // Not atomic, so that ThreadSanitizer sees whether one worker's calls are ordered.
  Ints next_of_worker(ps::NumWorkers());
  const auto expect_turn = [&](int sender, int number) {
    EXPECT_EQ(number, next_of_worker[ps::Postoffice::IDtoRank(sender)]++);
  };
  Server server(0);
  ps::ext::SetHandlerThreads(&server, ps::NumWorkers());
  SetCommandHandle(server, [&](const ps::SimpleData& command, ps::SimpleApp* app) {
    expect_turn(command.sender, command.head);
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    EXPECT_EQ(inside.load(), 0);
    app->Response(command);
  });
  server.set_request_handle([&](const Meta& meta, const Pairs& request, Server*) {
    ++inside;
    expect_turn(meta.sender, meta.cmd);
    EXPECT_SAME(request.vals, Pattern(request.vals.size(), meta.sender + meta.cmd));
    if (meta.cmd == 0) first_requests.Add();
    first_requests.Await(ps::NumWorkers());
    --inside;
    server.Response(meta);
  });
  ps::Finalize(0);
  EXPECT_SAME(next_of_worker, Ints(next_of_worker.size(), kEach));
}

CASE(requests_keep_their_order_when_a_server_with_handler_threads_is_replaced) {
  constexpr int kEach = 400;
  if (Role() != ps::Node::SERVER) {
    return RunNode(nullptr, [](Worker& worker) {
      Ints timestamps(kEach);
      for (int number = 0; number < kEach; ++number)
        timestamps[number] = worker.ZPush({KeyOf(0)}, Bytes(kSmall), {}, number);
      WaitForAll(worker, timestamps);
    });
  }
  Join();
  Counter handled;
  Ints next_of_worker(ps::NumWorkers());
  const int all = kEach * ps::NumWorkers();
  for (int threads = 1; handled.count() < all; threads = threads % 4 + 1) {
    Server server(0);
    server.set_request_handle([&](const Meta& meta, const Pairs&, Server* self) {
      EXPECT_EQ(meta.cmd, next_of_worker[ps::Postoffice::IDtoRank(meta.sender)]++);
      std::this_thread::sleep_for(std::chrono::microseconds(20));
      self->Response(meta);
      handled.Add();
    });
    // The first thread may be in the handler already.
    ps::ext::SetHandlerThreads(&server, threads);
    handled.Await(std::min(all, handled.count() + 40));
  }
  ps::Finalize(0);
}

// The threads take turns, and each has taken a part of the worker's credit when it goes to sleep.
CASE(sleeping_handler_threads_keep_no_credit) {
  if (Role() != ps::Node::SERVER) {
    return RunNode(nullptr, [](Worker& worker) {
      const Bytes vals(60'000);
      for (int round = 0; round < 400; ++round) {
        WaitForAll(worker, {worker.ZPush({KeyOf(0)}, vals), worker.ZPush({KeyOf(0)}, vals)});
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    });
  }
  Join();
  Server server(0);
  ps::ext::SetHandlerThreads(&server, 256);
  server.set_request_handle([](const Meta& meta, const Pairs&, Server* self) {
    // Meanwhile the second push arrives, which is then for this thread too.
    std::this_thread::sleep_for(std::chrono::microseconds(300));
    self->Response(meta);
  });
  ps::Finalize(0);
}

CASE(handler_threads_that_cannot_be_had_are_refused) {
  Join();
  if (ps::IsServer()) {
    Server threaded(0);
    ps::ext::SetHandlerThreads(&threaded, 3);
    ps::ext::SetHandlerThreads(&threaded, 3);
    EXPECT_ERROR(kMisuse, "from 3 to 256 handler threads, and not 2",
                 ps::ext::SetHandlerThreads(&threaded, 2));
    EXPECT_ERROR(kMisuse, "and not 257", ps::ext::SetHandlerThreads(&threaded, 257));
    EXPECT_ERROR(kMisuse, "at least one handler thread", ps::ext::SetHandlerThreads(&threaded, -1));
    EXPECT_ERROR(kMisuse, "the server is null", ps::ext::SetHandlerThreads<char>(nullptr, 2));
    const char* const both = "both receive buffers and several handler threads";
    EXPECT_ERROR(kMisuse, both, threaded.RegisterRecvBufferWithRank(0, {KeyOf(0)}, Bytes(kSmall)));
    Server buffered(1);
    buffered.RegisterRecvBufferWithRank(0, {KeyOf(0)}, Bytes(kSmall));
    EXPECT_ERROR(kMisuse, both, ps::ext::SetHandlerThreads(&buffered, 2));
  }
  ps::Finalize(0);
}

}  // namespace
}  // namespace conformance
