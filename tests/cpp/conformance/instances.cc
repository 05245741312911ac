// What bytedance/ps-lite adds: the joint role, instance groups, and registered memory.
#include <cstdlib>
#include <memory>

#include "job.h"

namespace conformance {
namespace {

using ps::Postoffice;

// As BytePS's bccl-github branch does it: the server has a thread of its own, and each half finalizes itself.
CASE(a_joint_process_is_a_worker_and_a_server) {
  const int rank = std::stoi(Variant());
  ps::StartPS(0, ps::Node::JOINT, rank, false);
  SayLinks();
  Postoffice* office = Postoffice::GetWorker();
  EXPECT(office->is_worker() && Postoffice::GetServer()->is_server() && ps::IsServer());
  EXPECT_EQ(office->van()->my_node().id, WorkerId(ps::MyRank()));
  if (rank != -1) EXPECT_EQ(ps::MyRank(), rank);
  EXPECT_EQ(ps::ext::Links(office).at(0).peer, ServerId(0));
  std::thread serving([] {
    Server server(0);
    server.set_request_handle(Store());
    Postoffice::GetServer()->Barrier(0, kEveryone);
    ps::Finalize(0, ps::Node::SERVER, true);
  });
  Worker worker(0, 0);
  office->Barrier(0, kEveryone);
  ExpectRoundTrips(worker);
  ps::Finalize(0, ps::Node::WORKER, true);
  serving.join();
}

// The variant says how it ends.
CASE(is_joint_by_its_environment) {
  Worker worker(0, 0);
  Server server(0);
  server.set_request_handle(Store());
  ps::Start(0);
  SayLinks();
  ExpectRoundTrips(worker);
  Postoffice::GetWorker()->Barrier(0, ps::kWorkerGroup);
  if (Variant() == "exit") std::exit(0);
  if (Variant() == "exit_3") std::exit(3);
  if (Variant() == "in_a_callback") {
    Counter finalized;
    worker.ZPush({KeyOf(0)}, Bytes(1), {}, 0, [&] {
      ps::Finalize(0);
      finalized.Add();
    });
    return finalized.Await();
  }
  if (Variant() == "wait") {
    Say("awaiting the failure");
    AwaitCue();
    EXPECT_ERROR(kJobFailed, "", Postoffice::GetWorker()->Barrier(0, kEveryone));
  }
  ps::Finalize(0, ps::Node::JOINT, Variant() != "leave");
  EXPECT(!Postoffice::GetWorker()->van()->IsReady() && !Postoffice::GetServer()->van()->IsReady());
}

CASE(a_joint_process_may_have_a_further_customer) {
  InThreads(2, [](int customer) {
    if (customer == 1) SleepUntil([] { return Postoffice::GetWorker() != Postoffice::Get(); });
    ps::StartPS(customer, customer == 0 ? ps::Node::JOINT : ps::Node::WORKER, -1, true);
  });
  SayLinks();
  ps::Finalize(1, ps::Node::WORKER, false);
  ps::Finalize(0);
}

CASE(a_joint_start_fails_whole) {
  EXPECT_ERROR(kConfig, "DMLC_RANK=\"1\" is too high", ps::StartPS(0, ps::Node::JOINT, 1, true));
}

constexpr int kInstances = 3;

void ServeInstances() {
  std::vector<std::unique_ptr<Server>> servers;
  Counter inside;
  for (int index = 0; index < kInstances; ++index) {
    servers.emplace_back(new Server(0, false, index));
    servers.back()->set_request_handle(
        [&, index, store = Store()](const Meta& meta, const Pairs& request, Server* server) mutable {
          EXPECT_EQ(request.keys[0], KeyOf(ps::MyRank(), 10 * Postoffice::IDtoRank(meta.sender) + index));
          EXPECT_EQ(server->instance_idx_, index);
          // This would hang if the instances shared a thread.
          inside.Add();
          inside.Await(kInstances);
          store(meta, request, server);
        });
    SetCommandHandle(*servers.back(), [index](const ps::SimpleData& command, ps::SimpleApp* app) {
      EXPECT_EQ(command.sender, command.head);
      app->Response(command, std::to_string(index));
    });
  }
  ps::Finalize(0, ps::Node::SERVER);
}

void WorkInInstance(int index) {
  Worker worker(0, 0, index);
  ExpectRoundTrips(worker, KeyOnEachServer(10 * ps::MyRank() + index));
  Postoffice* office = Postoffice::GetWorker(index);
  const int me = office->van()->my_node().id;
  const int server = office->GroupServerRankToInstanceID(1, index);
  EXPECT_EQ(server, ServerId(kInstances + index));
  std::vector<std::pair<int, std::string>> replies;
  worker.set_response_handle(
      [&](const ps::SimpleData& reply, ps::SimpleApp*) { replies.emplace_back(reply.sender, reply.body); });
  worker.Wait(worker.Request(me, "", server));
  worker.Wait(worker.Request(me, "", ps::kScheduler));
  EXPECT(replies == decltype(replies){{server, std::to_string(index)}, {ps::kScheduler, "scheduler"}});
  EXPECT_ERROR(kMisuse, "its own index", worker.Request(0, "", ServerId((index + 1) % kInstances)));
}

CASE(each_instance_talks_to_its_like) {
  Join();
  EXPECT_EQ(Postoffice::Get()->group_size(), kInstances);
  EXPECT_EQ(Postoffice::Get()->GetServerKeyRanges().size(), 2);
  EXPECT_SAME(Postoffice::Get()->GetNodeIDs(ps::kServerGroup), Ints{8, 10, 12, 14, 16, 18});
  EXPECT_ERROR(kMisuse, "below DMLC_GROUP_SIZE", Postoffice::GetWorker(kInstances));
  if (ps::IsScheduler()) {
    ps::SimpleApp app(0, 0);
    app.set_request_handle(
        [](const ps::SimpleData& command, ps::SimpleApp* self) { self->Response(command, "scheduler"); });
    return ps::Finalize(0, ps::Node::SCHEDULER);
  }
  EXPECT_EQ(Postoffice::GetServer(2)->my_rank(), kInstances * ps::MyRank() + 2);
  if (ps::IsServer()) return ServeInstances();
  InThreads(kInstances, WorkInInstance);
  Postoffice::GetWorker(ps::MyRank())->Barrier(0, ps::kWorkerGroup);
  ps::Finalize(0, ps::Node::WORKER);
}

CASE(pushes_land_in_registered_buffers) {
  const Bytes buffers[] = {Bytes(kLarge), Bytes(kLarge)};
  Server server(0);
  server.set_request_handle([&](const Meta& meta, const Pairs& request, Server*) {
    const Bytes& buffer = buffers[Postoffice::IDtoRank(meta.sender)];
    EXPECT_EQ(request.vals.data() == buffer.data(), request.keys[0] == 7);
    EXPECT_SAME(request.vals, Pattern(request.lens[0], meta.cmd));
    server.Response(meta);
  });
  server.RegisterRecvBufferWithRank(0, {7}, buffers[0], {kLarge});
  server.RegisterRecvBuffer(WorkerId(1), {7}, buffers[1], {kLarge});
  Join();
  EXPECT_ERROR(kMisuse, "no such worker", server.RegisterRecvBufferWithRank(2, {7}, buffers[0]));
  EXPECT_ERROR(kMisuse, "is it a rank", server.RegisterRecvBuffer(1, {7}, buffers[0]));
  EXPECT_ERROR(kMisuse, "needs a key", server.RegisterRecvBufferWithRank(0, {}, buffers[0]));
  if (ps::IsWorker()) {
    Worker worker(0, 1);
    Ints timestamps;
    for (int seed = 0; seed < 12; ++seed) {
      const int size = kSizes[seed % 3];
      const Bytes vals = Pattern(size, seed);
      Postoffice::GetWorker()->van()->PinMemory(vals.data(), vals.size(), false, 0);
      timestamps.push_back(worker.ZPush({seed % 4 == 0 ? 8U : 7U}, vals, {size}, seed));
    }
    WaitForAll(worker, timestamps);
    EXPECT_ERROR(kMisuse, "CUDA", Postoffice::Get()->van()->PinMemory(&timestamps, 1, true));
  }
  ps::Finalize(0);
}

CASE(a_reply_from_a_receive_buffer_survives_the_next_push) {
  Server server(0);
  server.RegisterRecvBufferWithRank(0, {7}, Bytes(kLarge));
  server.set_request_handle(
      [](const Meta& meta, const Pairs& request, Server* self) { self->Response(meta, request); });
  Join();
  if (ps::IsWorker()) {
    Worker worker(0, 1);
    std::vector<Bytes> echoes(20);
    Ints timestamps(echoes.size());
    for (size_t seed = 0; seed < echoes.size(); ++seed) {
      echoes[seed] = OutputFor(kLarge);
      timestamps[seed] = worker.ZPushPull({7}, Pattern(kLarge, seed), &echoes[seed]);
    }
    WaitForAll(worker, timestamps);
    for (size_t seed = 0; seed < echoes.size(); ++seed) EXPECT_SAME(echoes[seed], Pattern(kLarge, seed));
  }
  ps::Finalize(0);
}

CASE(has_too_small_a_receive_buffer) {
  Server server(0);
  server.RegisterRecvBufferWithRank(0, {5}, Bytes(8));
  server.set_request_handle(Store());
  Join();
  ps::Finalize(0);
}

CASE(pushes_beyond_the_receive_buffer) {
  RunNode(nullptr, [](Worker& worker) {
    EXPECT_ERROR(kRejected, "for key 5, whose receive buffer has room for 8",
                 worker.Wait(worker.ZPush({5}, Bytes(9))));
    worker.Wait(worker.ZPush({5}, Bytes(8)));
  });
}

CASE(hears_of_the_failure_by_its_err_handle) {
  RunNode(nullptr, [](Worker& worker) {
    Counter heard;
    Postoffice::GetWorker()->van()->set_err_handle([&](void*, ps::ErrorCode code, const std::string& reason) {
      EXPECT_EQ(code, ps::PS_ERR_CONNECTION_RESET);
      Say("heard: " + reason);
      heard.Add();
    });
    worker.ZPush({KeyOf(0)}, Bytes(1), {}, 0, [] { EXPECT(false); });
    heard.Await();
  });
}

}  // namespace
}  // namespace conformance
