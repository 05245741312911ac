// Nodes of the C API, which govern no process, and end in the way that the variant names.
#include <sys/wait.h>

#include <atomic>
#include <cstdlib>

#include "job.h"

namespace conformance {
namespace {

pslite_node* c_node = nullptr;

void JoinByTheCApi() {
  c_node = StartByTheCApi();
  EXPECT_EQ(pslite_node_barrier(c_node, kEveryone), PSLITE_OK);
  Say("joined");
  AwaitCue();
}

pslite_request PushOfOneKey() {
  static const ps::Key key = 1;
  pslite_request push{};
  push.push = true;
  push.value_bytes = 1;
  push.pairs.keys = &key;
  push.pairs.key_count = 1;
  push.pairs.vals = &key;
  push.pairs.val_bytes = sizeof key;
  return push;
}

// The variant is the exit status.
CASE(a_c_node_exits) {
  JoinByTheCApi();
  // Like the examples, it takes any error for a reason to exit with 1.
  std::thread([] {
    while (pslite_node_barrier(c_node, ps::kWorkerGroup) == PSLITE_OK) continue;
    _exit(1);
  }).detach();
  std::exit(std::stoi(Variant()));
}

CASE(a_c_node_is_freed_and_exits) {
  JoinByTheCApi();
  pslite_node_free(c_node);
  if (Variant() == "never") AwaitCue();
  std::exit(std::stoi(Variant()));
}

CASE(a_c_node_pushes_and_exits_without_waiting) {
  JoinByTheCApi();
  PushByTheCApiAndExit(c_node, Pattern(kLarge, 1));
}

CASE(a_c_request_lets_go_of_its_inputs_before_its_context) {
  if (Role() != ps::Node::WORKER) return RunNode(Store(), nullptr);
  c_node = StartByTheCApi();
  EXPECT_EQ(pslite_node_barrier(c_node, kEveryone), PSLITE_OK);
  pslite_customer* worker = nullptr;
  EXPECT_EQ(pslite_customer_new(c_node, 0, 0, false, &worker), PSLITE_OK);
  Counter released;
  pslite_request push = PushOfOneKey();
  push.context = &released;
  push.callback = [](void*, pslite_status) {};
  push.release = [](void* context) { static_cast<Counter*>(context)->Add(); };
  const auto release_inputs = [](void* context) {
    Linger();
    EXPECT_EQ(static_cast<Counter*>(context)->count(), 0);
  };
  EXPECT_EQ(pslite_submit_lending(worker, &push, &released, release_inputs, false, nullptr), PSLITE_OK);
  released.Await();
  EXPECT_EQ(pslite_node_finalize(c_node, true), PSLITE_OK);
  pslite_customer_free(worker);
  pslite_node_free(c_node);
}

/// A node that one of its customer's own calls frees. Its log's context shows when it has gone.
struct FreedFromWithin {
  FreedFromWithin() : node(StartByTheCApi()) {
    const auto ignore = [](void*, const pslite_log_record*) {};
    const auto release = [](void* released) { static_cast<Counter*>(released)->Add(); };
    EXPECT_EQ(pslite_node_on_log(node, ignore, &log_released, release), PSLITE_OK);
    EXPECT_EQ(pslite_node_barrier(node, kEveryone), PSLITE_OK);
    EXPECT_EQ(pslite_customer_new(node, 0, 0, false, &customer), PSLITE_OK);
  }

  /// For the handler or the callback.
  void Free() {
    is_unused.Await();
    pslite_customer_free(customer);
    EXPECT_EQ(pslite_node_finalize(node, true), PSLITE_OK);
    pslite_node_free(node);
    log_released.Await();
    has_gone.Add();
  }

  void AwaitFree() {
    is_unused.Add();
    has_gone.Await();
  }

  pslite_node* node;
  pslite_customer* customer = nullptr;
  Counter is_unused, log_released, has_gone;
};

CASE(a_c_node_is_freed_by_its_callback) {
  if (Role() != ps::Node::WORKER) return RunNode(Store(), nullptr);
  static auto* const worker = new FreedFromWithin;
  pslite_request push = PushOfOneKey();
  push.callback = [](void*, pslite_status) { worker->Free(); };
  EXPECT_EQ(pslite_submit(worker->customer, &push, nullptr), PSLITE_OK);
  worker->AwaitFree();
}

CASE(a_c_node_is_freed_by_its_handler) {
  if (Role() != ps::Node::SERVER)
    return RunNode(nullptr, [](Worker& worker) { worker.Wait(worker.ZPush({KeyOf(0)}, Pattern(8, 1))); });
  static auto* const server = new FreedFromWithin;
  const auto handle = [](void*, const pslite_received* push) {
    pslite_message reply{};
    reply.meta = push->message.meta;
    EXPECT_EQ(pslite_respond(server->customer, &reply, nullptr, nullptr), PSLITE_OK);
    pslite_free(push->block);
    server->Free();
  };
  const int handles = PSLITE_HANDLES_DATA | PSLITE_WITH_INSTANCE_IDS;
  EXPECT_EQ(pslite_customer_set_handler(server->customer, handles, handle, nullptr, nullptr), PSLITE_OK);
  server->AwaitFree();
}

// Its handler lends its one reply, and the program then frees everything and overwrites the values.
CASE(a_c_server_is_freed_with_a_reply_queued) {
  static Counter answered;
  static Bytes vals = Pattern(16 * size_t{kLarge}, 1);
  static pslite_customer* server = nullptr;
  static std::atomic<bool> is_released{false};
  JoinByTheCApi();
  EXPECT_EQ(pslite_customer_new(c_node, 0, 0, false, &server), PSLITE_OK);
  const auto handle = [](void*, const pslite_received* pull) {
    static ps::Key key = 0;
    pslite_message reply{};
    reply.meta = pull->message.meta;
    reply.keys = {&key, sizeof key};
    reply.vals = {vals.data(), vals.size()};
    EXPECT_EQ(pslite_respond(server, &reply, nullptr, [](void*) { is_released = true; }), PSLITE_OK);
    pslite_free(pull->block);
    answered.Add();
  };
  EXPECT_EQ(pslite_customer_set_handler(server, PSLITE_HANDLES_DATA, handle, nullptr, nullptr), PSLITE_OK);
  answered.Await();
  pslite_customer_free(server);
  pslite_node_free(c_node);
  EXPECT(is_released);
  std::memset(vals.data(), 0, vals.size());
}

CASE(pulls_from_the_c_server) {
  RunNode(nullptr, [](Worker& worker) {
    Bytes pulled;
    worker.Wait(worker.ZPull({KeyOf(0)}, &pulled));
    EXPECT_SAME(pulled, Pattern(16 * size_t{kLarge}, 1));
  });
}

CASE(a_freed_c_node_has_a_slow_exit) {
  EXPECT_EQ(std::atexit([] { std::this_thread::sleep_for(std::chrono::milliseconds(1500)); }), 0);
  JoinByTheCApi();
  pslite_node_free(c_node);
}

CASE(a_c_node_is_finalized_by_an_exit_hook) {
  const auto finalize = [] {
    EXPECT_EQ(pslite_node_check(c_node), PSLITE_OK);
    EXPECT_EQ(pslite_node_finalize(c_node, true), PSLITE_OK);
  };
  EXPECT_EQ(std::atexit(finalize), 0);
  JoinByTheCApi();
}

CASE(a_c_node_outlives_its_forked_children) {
  JoinByTheCApi();
  for (const int status : {0, 3}) {
    const pid_t child = fork();
    if (child == 0) {
      if (status == 3) pslite_node_free(c_node);
      std::exit(status);
    }
    int outcome = 0;
    EXPECT_EQ(waitpid(child, &outcome, 0), child);
    EXPECT(WIFEXITED(outcome) && WEXITSTATUS(outcome) == status);
  }
  EXPECT_EQ(pslite_node_check(c_node), PSLITE_OK);
}

}  // namespace
}  // namespace conformance
