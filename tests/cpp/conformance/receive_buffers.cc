// Receive buffers that are registered again while pushes and replies are queued.
#include "job.h"

namespace conformance {
namespace {

constexpr ps::Key kBufferKey = 7;

/// Makes all its pushes before it waits, and expects each to come back. `cmd` numbers them.
void ExpectEchoes(const Ints& sizes) {
  Worker worker(0, 1);
  std::vector<Bytes> echoes(sizes.size());
  Ints timestamps(sizes.size());
  for (size_t number = 0; number < sizes.size(); ++number) {
    echoes[number] = OutputFor(sizes[number]);
    timestamps[number] = worker.ZPushPull({kBufferKey}, Pattern(sizes[number], number), &echoes[number],
                                          nullptr, static_cast<int>(number));
  }
  WaitForAll(worker, timestamps);
  for (size_t number = 0; number < sizes.size(); ++number) {
    EXPECT_SAME(echoes[number], Pattern(sizes[number], number));
  }
}

/// Every node but the server runs only this.
void PushAndFinalize(const Ints& sizes) {
  Join();
  if (ps::IsWorker()) ExpectEchoes(sizes);
  ps::Finalize(0);
}

// The handler names the next push's buffer: the same, an overlapping one, another, and an earlier one again.
CASE(a_handler_registers_the_buffer_of_the_next_push) {
  const Ints sizes{kMedium, kLarge, kLarge, kLarge, kSmall, kLarge, kLarge, kLarge, kLarge};
  const Ints offsets{0, 0, 0, 64, 2 * kLarge, 2 * kLarge, 0, 2 * kLarge, 0};
  if (Role() != ps::Node::SERVER) return PushAndFinalize(sizes);
  // The plain class, so that in GPU mode the buffers overlap as they do on the host.
  ps::KVServer<char> server(0);
  Join();
  const Bytes memory = Twin(Bytes(3 * kLarge));
  const auto register_for = [&](size_t number) {
    server.RegisterRecvBufferWithRank(0, {kBufferKey},
                                      memory.segment(offsets[number], offsets[number] + sizes[number]));
  };
  register_for(0);
  server.set_request_handle([&](const Meta& meta, const Pairs& request, ps::KVServer<char>*) {
    const size_t number = meta.cmd;
    if (number == 0) Linger();
    EXPECT(request.vals.data() == memory.data() + offsets[number]);
    if (number + 1 < sizes.size()) register_for(number + 1);
    server.Response(meta, request);
  });
  ps::Finalize(0);
}

// With a new buffer for each push, the handler can leave the old one to a thread that answers much later.
CASE(a_replaced_buffer_keeps_its_push_for_a_late_reply) {
  const Ints sizes{kLarge, kLarge, kMedium, kLarge, kSmall, kLarge};
  if (Role() != ps::Node::SERVER) return PushAndFinalize(sizes);
  std::vector<std::pair<Meta, Pairs>> withheld;
  Counter handled;
  Server server(0);
  server.RegisterRecvBufferWithRank(0, {kBufferKey}, Bytes(kLarge));
  server.set_request_handle([&](const Meta& meta, const Pairs& request, Server*) {
    if (withheld.empty()) Linger();
    server.RegisterRecvBufferWithRank(0, {kBufferKey}, Bytes(kLarge));
    withheld.emplace_back(meta, request);
    handled.Add();
  });
  Join();
  handled.Await(static_cast<int>(sizes.size()));
  for (const auto& [meta, request] : withheld) server.Response(meta, request);
  ps::Finalize(0);
}

CASE(another_thread_registers_buffers_while_pushes_stream) {
  const Ints sizes(24, kLarge / 4);
  if (Role() != ps::Node::SERVER) return PushAndFinalize(sizes);
  Counter handled;
  ps::KVServer<char> server(0);
  server.set_request_handle([&](const Meta& meta, const Pairs& request, ps::KVServer<char>*) {
    server.Response(meta, request);
    handled.Add();
  });
  Join();
  const Bytes memory = Twin(Bytes(kLarge));
  for (size_t turn = 0; handled.count() < static_cast<int>(sizes.size()); ++turn) {
    const size_t offset = turn % 5 * (kLarge / 8);
    server.RegisterRecvBufferWithRank(0, {kBufferKey}, memory.segment(offset, offset + kLarge / 4));
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  ps::Finalize(0);
}

CASE(a_reply_that_the_program_builds_survives_the_next_push) {
  const Ints sizes(8, kLarge);
  if (Role() != ps::Node::SERVER) return PushAndFinalize(sizes);
  Server server(0);
  server.RegisterRecvBufferWithRank(0, {kBufferKey}, Bytes(kLarge));
  server.set_request_handle([](const Meta& meta, const Pairs& request, Server*) {
    if (meta.cmd == 0) Linger();
    ps::Message reply;
    reply.meta.app_id = 0;
    reply.meta.customer_id = meta.customer_id;
    reply.meta.request = false;
    reply.meta.push = meta.push;
    reply.meta.pull = meta.pull;
    reply.meta.timestamp = meta.timestamp;
    reply.meta.recver = meta.sender;
    reply.AddData(request.keys);
    reply.AddData(request.vals);
    ps::Postoffice::Get()->van()->Send(reply);
  });
  Join();
  ps::Finalize(0);
}

// The first push has no buffer. Its array becomes one while the reply is still being sent from it.
CASE(a_received_array_becomes_the_buffer_after_its_reply) {
  const Ints sizes(3, 2 * kLarge);
  if (Role() != ps::Node::SERVER) return PushAndFinalize(sizes);
  Server server(0);
  server.set_request_handle([&](const Meta& meta, const Pairs& request, Server*) {
    if (meta.cmd == 0) Linger();
    server.Response(meta, request);
    if (meta.cmd == 0) server.RegisterRecvBufferWithRank(0, {kBufferKey}, request.vals);
  });
  Join();
  ps::Finalize(0);
}

}  // namespace
}  // namespace conformance
