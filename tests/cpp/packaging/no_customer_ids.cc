// A job in the dialect from before customer ids. Each node prints what it has seen.
#include <ps/ps.h>

#include "expect.h"

namespace {

constexpr int kSumsApp = 0;
constexpr int kCommandsApp = 3;
constexpr int kBareApp = 5;

// The scheduler's command reaches the app of every node, although no worker has a customer of that id.
void Greet(ps::SimpleApp* app) {
  if (ps::IsScheduler()) app->Wait(app->Request(1, "hello", ps::kWorkerGroup + ps::kServerGroup));
}

void Add() {
  ps::KVWorker<float> worker(kSumsApp);
  EXPECT(worker.obj_->id() == kSumsApp && ps::Postoffice::Get()->GetCustomer(kSumsApp) == worker.obj_);
  const std::vector<ps::Key> keys = {1, ps::kMaxKey / 2 + 1};
  worker.Wait(worker.Push(keys, {1, 10}));
  ps::Postoffice::Get()->Barrier(ps::kWorkerGroup);
  std::vector<float> sums;
  worker.Wait(worker.Pull(keys, &sums));
  std::cout << "sums " << sums.at(0) << ' ' << sums.at(1) << '\n';
}

// Such a message has no `app_id`.
ps::Message BareMessage(int recver, int timestamp, bool is_request) {
  ps::Message message;
  message.meta.customer_id = kBareApp;
  message.meta.recver = recver;
  message.meta.timestamp = timestamp;
  message.meta.request = is_request;
  message.meta.simple_app = true;
  return message;
}

void PullByHand() {
  float sum = 0;
  ps::Customer customer(kSumsApp,
                        [&](const ps::Message& reply) { sum = ps::SArray<float>(reply.data.at(1))[0]; });
  const int server = ps::Postoffice::ServerRankToID(0);
  ps::Message pull = BareMessage(server, customer.NewRequest(server), true);
  pull.meta.customer_id = kSumsApp;
  pull.meta.simple_app = false;
  pull.AddData(ps::SArray<ps::Key>(1, 1));
  pull.AddData(ps::SArray<float>());
  ps::Postoffice::Get()->van()->Send(pull);
  customer.WaitRequest(pull.meta.timestamp);
  EXPECT(sum == 3);
}

void Echo(const ps::Message& message) {
  if (!message.meta.request) return;
  ps::Postoffice::Get()->van()->Send(BareMessage(message.meta.sender, message.meta.timestamp, false));
}

void RunJob(bool is_async) {
  const bool was_server = ps::IsServer();
  EXPECT(was_server + ps::IsWorker() + ps::IsScheduler() == 1);
  EXPECT(ps::NumWorkers() == 3 && ps::NumServers() == 2);
  const std::vector<ps::Range>& ranges = ps::Postoffice::Get()->GetServerKeyRanges();
  EXPECT(ranges.size() == 2 && ranges[1].begin() == ps::kMaxKey / 2);

  std::unique_ptr<ps::KVServer<float>> server;
  if (was_server) {
    server.reset(new ps::KVServer<float>(kSumsApp));
    server->set_request_handle(ps::KVServerDefaultHandle<float>());
  }
  int greetings = 0;
  ps::SimpleApp app(kCommandsApp);
  app.set_request_handle([&](const ps::SimpleData& command, ps::SimpleApp* self) {
    ++greetings;
    self->Response(command);
  });
  ps::Customer bare(kBareApp, Echo);
  bool has_ended = false;
  ps::RegisterExitCallback([&] { has_ended = true; });

  if (is_async) {
    ps::StartAsync("job");
    ps::Postoffice::Get()->Barrier(ps::kScheduler + ps::kServerGroup + ps::kWorkerGroup);
  } else {
    ps::Start();
  }
  EXPECT(ps::IsServer() == was_server && ranges[1].begin() == ps::kMaxKey / 2);
  Greet(&app);
  if (ps::IsWorker()) {
    Add();
    PullByHand();
    const int timestamp = bare.NewRequest(ps::kScheduler);
    ps::Postoffice::Get()->van()->Send(BareMessage(ps::kScheduler, timestamp, true));
    bare.WaitRequest(timestamp);
  }
  const std::atomic<bool> has_barrier(true);
  const std::string ending = ps::GetEnv("ENDING", "");
  if (ending == "bool") ps::Finalize(true);
  if (ending == "atomic") ps::Finalize(has_barrier);
  if (ending == "default") ps::Finalize();
  if (ending == "postoffice") ps::Postoffice::Get()->Finalize(true);
  EXPECT(has_ended && greetings == !ps::IsScheduler());
}

}  // namespace

// These must keep their meaning beside the overloads without an id.
void WithIdsOfOtherTypes(size_t id, short small_id) {
  ps::Start(id);
  ps::StartAsync(small_id);
  ps::Finalize(id);
  ps::Postoffice::Get()->Finalize(small_id);
  ps::Start(nullptr);
  ps::Start(std::atomic<int>(1));
  std::thread(ps::Start, 1, nullptr).join();
  std::thread(&ps::Postoffice::Barrier, ps::Postoffice::Get(), 0, ps::kWorkerGroup).join();
  ps::Postoffice::Get()->Start("job", false);
}

int main() { RunJob(ps::GetEnv("IS_ASYNC", 0) != 0); }
