// Starting, finding one's place, and finishing.
#include <cstdlib>
#include <memory>

#include "job.h"

namespace conformance {
namespace {

CASE(round_trips) {
  RunNode(Store(), [](Worker& worker) { ExpectRoundTrips(worker); });
}

CASE(round_trips_on_cue) {
  RunNode(Store(), [](Worker& worker) {
    AwaitCue();
    ExpectRoundTrips(worker);
  });
}

// The server stays out of every barrier until the worker, which is past `StartAsync` by then, tells it.
CASE(start_async_skips_only_the_barrier) {
  Counter told;
  ps::SimpleApp app(0, 0);
  app.set_request_handle([&](const ps::SimpleData& command, ps::SimpleApp*) {
    app.Response(command);
    told.Add();
  });
  ps::StartAsync(0);
  SayLinks();
  EXPECT_EQ(ps::MyRank(), 0);
  EXPECT_EQ(ps::NumWorkers(), 1);
  EXPECT_EQ(ps::Postoffice::Get()->GetServerKeyRanges().size(), 1);
  EXPECT(!ps::Postoffice::Get()->is_recovery());
  if (ps::IsWorker()) app.Wait(app.Request(0, "", ps::kServerGroup));
  if (ps::IsServer()) told.Await();
  Barrier();
  ps::Finalize(0);
}

CASE(node_ids_follow_roles_and_ranks) {
  const auto ids = [](int id_or_group) {
    Ints found = ps::Postoffice::Get()->GetNodeIDs(id_or_group);
    std::sort(found.begin(), found.end());
    return found;
  };
  Join();
  EXPECT_EQ(MyId(), ps::IsScheduler() ? 1 : (ps::IsServer() ? 8 : 9) + 2 * ps::MyRank());
  EXPECT_SAME(ids(ps::kScheduler), Ints{1});
  EXPECT_SAME(ids(ps::kServerGroup), Ints{8, 10});
  EXPECT_SAME(ids(ps::kWorkerGroup), Ints{9, 11, 13});
  EXPECT_SAME(ids(ps::kServerGroup + ps::kScheduler), Ints{1, 8, 10});
  EXPECT_SAME(ids(kEveryone), Ints{1, 8, 9, 10, 11, 13});
  EXPECT_SAME(ids(11), Ints{11});
  ps::Finalize(0);
}

// Before each barrier every node reports to the scheduler, and worker 0 does so late. A barrier that let
// anyone through early would leave the count short.
CASE(each_barrier_waits_for_every_node) {
  constexpr int kRounds = 3;
  Counter reports;
  ps::SimpleApp app(0, 0);
  app.set_request_handle([&](const ps::SimpleData& command, ps::SimpleApp*) {
    reports.Add();
    app.Response(command);
  });
  ps::StartPS(0, Role(), -1, true);
  SayLinks();
  const int nodes = ps::NumWorkers() + ps::NumServers() + 1;
  for (int round = 1; round <= kRounds; ++round) {
    if (MyId() == WorkerId(0)) Linger();
    app.Wait(app.Request(0, "", ps::kScheduler));
    if (round < kRounds) {
      Barrier();
    } else {
      ps::Finalize(0, Role(), true);
    }
    if (ps::IsScheduler()) EXPECT(reports.count() >= round * nodes);
  }
}

CASE(a_server_waits_outside_the_library_for_the_stop_command) {
  constexpr int kStop = 2;
  if (Role() != ps::Node::SERVER) {
    return RunNode(nullptr, [](Worker& worker) {
      ExpectRoundTrips(worker);
      Barrier(ps::kWorkerGroup);
      if (ps::MyRank() == 0) worker.Wait(worker.Request(kStop, "", ps::kServerGroup));
    });
  }
  Counter stopped;
  Server server(0);
  server.set_request_handle(Store());
  SetCommandHandle(server, [&](const ps::SimpleData& command, ps::SimpleApp* app) {
    EXPECT_EQ(command.head, kStop);
    EXPECT_EQ(command.sender, WorkerId(0));
    // As in MXNet, the main thread is on its way to Finalize before the command has its reply.
    stopped.Add();
    Linger();
    app->Response(command);
  });
  Join();
  stopped.Await();
  ps::Finalize(0);
}

CASE(servers_serve_from_inside_finalize) {
  RunNode(Store(), [](Worker& worker) {
    for (int round = 0; round < 3; ++round) {
      Linger();
      ExpectRoundTrips(worker);
      Barrier(ps::kWorkerGroup);
    }
  });
}

CASE(the_scheduler_may_build_a_server_too) {
  if (Role() != ps::Node::SCHEDULER) return round_trips();
  ps::StartPS(0, ps::Node::SCHEDULER, -1, false);
  Server server(0, false, 0);
  server.set_request_handle([](const Meta&, const Pairs&, Server*) { EXPECT(false); });
  Barrier();
  ps::Finalize(0, ps::Node::SCHEDULER, true);
}

CASE(data_waits_for_the_server_and_its_handler) {
  Join();
  if (ps::IsWorker()) {
    Worker worker(0, 0);
    std::vector<Bytes> pulled(2 * std::size(kSizes));
    Ints timestamps;
    // First there is no server object, then one without a handler.
    for (int stage = 0; stage < 2; ++stage) {
      for (const int size : kSizes) {
        const size_t number = timestamps.size();
        pulled[number] = OutputFor(size);
        timestamps.push_back(worker.ZPushPull({KeyOf(0)}, Pattern(size, number), &pulled[number]));
      }
      Barrier(ps::kWorkerGroup + ps::kServerGroup);
    }
    WaitForAll(worker, timestamps);
    for (size_t number = 0; number < pulled.size(); ++number) {
      EXPECT_SAME(pulled[number], Pattern(kSizes[number % 3], number));
    }
  } else if (ps::IsServer()) {
    const auto await_arrivals = [](uint64_t count) {
      SleepUntil([count] { return ps::ext::GetStatistics().messages_received >= count; });
    };
    await_arrivals(3);
    Server server(0);
    Barrier(ps::kWorkerGroup + ps::kServerGroup);
    await_arrivals(6);
    Barrier(ps::kWorkerGroup + ps::kServerGroup);
    server.set_request_handle(Store());
    return ps::Finalize(0);
  }
  ps::Finalize(0);
}

std::unique_ptr<Worker> global_worker;
std::unique_ptr<Server> global_server;

CASE(apps_are_deleted_during_static_destruction) {
  int exit_callbacks = 0;
  ps::RegisterExitCallback([&] { ++exit_callbacks; });
  if (Role() == ps::Node::WORKER) global_worker = std::make_unique<Worker>(0, 0);
  if (Role() == ps::Node::SERVER) global_server = std::make_unique<Server>(0);
  if (global_server) global_server->set_request_handle(Store());
  Join();
  if (global_worker) ExpectRoundTrips(*global_worker);
  EXPECT_EQ(exit_callbacks, 0);
  ps::Finalize(0);
  EXPECT_EQ(exit_callbacks, 1);
}

// The variant is the port of a job of 2 workers and 3 servers, whose other worker asks for rank 0.
CASE(resumes_in_a_larger_job) {
  round_trips();
  EXPECT_EQ(ps::MyRank(), 0);
  setenv("DMLC_PS_ROOT_PORT", Variant().c_str(), 1);
  setenv("DMLC_NUM_WORKER", "2", 1);
  setenv("DMLC_NUM_SERVER", "3", 1);
  round_trips();
  EXPECT_EQ(ps::MyRank(), 1);
  EXPECT_EQ(ps::NumWorkers(), 2);
  EXPECT_EQ(ps::Postoffice::Get()->GetServerKeyRanges().size(), 3);
  EXPECT_EQ(KeyOf(1), UINT64_MAX / 3);
}

CASE(three_customers_count_as_three_workers) {
  Say("I was told " + Variant());
  if (Role() != ps::Node::WORKER) return round_trips();
  InThreads(3, [](int customer) {
    ps::Start(customer);
    if (customer == 0) SayLinks();
    Worker worker(0, customer);
    ExpectRoundTrips(worker, KeyOnEachServer(100 + customer));
    ps::Finalize(customer);
  });
  EXPECT_EQ(ps::NumWorkers(), ps::GetEnv("DMLC_NUM_WORKER", 0));
}

CASE(only_customer_0_ends_the_node) {
  InThreads(2, [](int customer) { ps::Start(customer); });
  SayLinks();
  ps::Start(2);
  ps::Finalize(1, false);
  Worker worker(0, 0);
  ExpectRoundTrips(worker);
  ps::Finalize(0);
  EXPECT(!ps::Postoffice::Get()->van()->IsReady());
}

// Each way to start, pass barriers and end. The servers are in `Finalize` throughout, and must stay there.
CASE(late_customers_share_their_nodes_place) {
  RunNode(Store(), [](Worker& first) {
    ps::Postoffice& office = *ps::Postoffice::Get();
    for (int customer = 1; customer <= 4; ++customer) {
      Worker worker(0, customer);
      customer % 2 == 0 ? ps::Start(customer) : ps::StartAsync(customer);
      office.Barrier(customer, kEveryone);
      ExpectRoundTrips(worker);
      office.Barrier(ps::MyRank() == 0 ? customer : 0, ps::kWorkerGroup);
      if (customer < 4) ps::Finalize(customer, customer < 3);
      ExpectRoundTrips(first);
    }
    EXPECT_EQ(ps::NumWorkers(), 2);
  });
}

CASE(every_role_may_start_a_late_customer) {
  Join();
  ps::Start(1);
  ps::Postoffice::Get()->Barrier(1, kEveryone);
  ps::Finalize(1);
  Barrier();
  ps::Finalize(0);
}

// Workers have no links with each other, and all ask for them at the same moment.
CASE(workers_link_up_without_a_scheduler) {
  ps::SimpleApp app(0, 0);
  Counter told;
  app.set_request_handle([&](const ps::SimpleData& command, ps::SimpleApp*) {
    app.Response(command);
    told.Add();
  });
  Join();
  if (ps::IsWorker()) {
    EXPECT_ERROR(kPeerLeft, "has left the job", Barrier());
    using Step = std::chrono::duration<int64_t, std::ratio<1, 4>>;
    std::this_thread::sleep_until(std::chrono::ceil<Step>(std::chrono::system_clock::now()));
    app.Wait(app.Request(0, "", ps::kWorkerGroup));
    told.Await(ps::NumWorkers());
  }
  ps::Finalize(0, false);
}

// The variant is the id of the node that the test freezes for a while.
CASE(lists_dead_nodes) {
  const ps::Postoffice& office = *ps::Postoffice::Get();
  Join();
  EXPECT(!office.is_recovery());
  EXPECT(office.GetDeadNodes().empty());
  Say("all are alive");
  const int frozen = std::stoi(Variant());
  SleepUntil([&] { return office.GetDeadNodes(1) == Ints{frozen}; });
  Say("found it silent");
  SleepUntil([&] { return office.GetDeadNodes(1).empty(); });
  ps::Finalize(0);
}

CASE(environment_init_overrides_the_process_environment) {
  std::unordered_map<std::string, std::string> settings;
  for (const char* name : {"DMLC_ROLE", "DMLC_NUM_WORKER", "DMLC_PS_ROOT_PORT", "PS_TRANSPORT"}) {
    const char* value = getenv(name);
    settings[name] = value != nullptr ? value : "";
    setenv(name, "nonsense", 1);
  }
  settings["DMLC_NUM_SERVER"] = getenv("DMLC_NUM_SERVER");
  unsetenv("DMLC_NUM_SERVER");
  ps::Environment::Init(settings);
  EXPECT_EQ(settings["DMLC_ROLE"], ps::Environment::Get()->find("DMLC_ROLE"));
  round_trips();
}

CASE(a_failed_check_in_a_caller_can_be_caught) {
  RunNode(Store(), [](Worker& worker) {
    std::string message;
    try {
      CHECK_EQ(ps::NumServers(), 99) << "with a reason";
    } catch (const dmlc::Error& error) {
      message = error.what();
    }
    EXPECT(message.find("with a reason") != std::string::npos);
    ExpectRoundTrips(worker);
  });
}

// A variant is the rank to pass to `StartPS`.
CASE(says_its_rank) {
  const ps::Node::Role role = Role();
  unsetenv("DMLC_ROLE");
  ps::StartPS(0, role, Variant().empty() ? -1 : std::stoi(Variant()), false);
  SayLinks();
  EXPECT_EQ(std::to_string(ps::MyRank()), CHECK_NOTNULL(getenv("DMLC_RANK")));
  Say("my rank is " + std::to_string(ps::MyRank()));
  ps::Finalize(0, role, true);
}

CASE(says_where_its_links_go) {
  RunNode(Store(), [](Worker& worker) {
    for (const ps::ext::LinkInfo& link : ps::ext::Links()) Say("linked to " + link.peer_address);
    ExpectRoundTrips(worker);
  });
}

}  // namespace
}  // namespace conformance
