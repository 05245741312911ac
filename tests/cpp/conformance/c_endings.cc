// Nodes of the C API, which govern no process, and end in the way that the variant names.
#include <sys/wait.h>

#include <cstdlib>

#include "job.h"

namespace conformance {
namespace {

pslite_node* c_node = nullptr;

void JoinByTheCApi() {
  EXPECT_EQ(pslite_node_new(PSLITE_ABI_VERSION, &c_node), PSLITE_OK);
  EXPECT_EQ(pslite_node_start(c_node, nullptr, nullptr), PSLITE_OK);
  EXPECT_EQ(pslite_node_barrier(c_node, kEveryone), PSLITE_OK);
  Say("joined");
  AwaitCue();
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
  pslite_customer* worker = nullptr;
  EXPECT_EQ(pslite_customer_new(c_node, 0, 0, false, &worker), PSLITE_OK);
  const ps::Key key = 1;
  const Bytes vals = Pattern(kLarge, 1);
  pslite_request push{};
  push.push = true;
  push.value_bytes = 1;
  push.pairs.keys = &key;
  push.pairs.key_count = 1;
  push.pairs.vals = vals.data();
  push.pairs.val_bytes = vals.size();
  EXPECT_EQ(pslite_submit(worker, &push, nullptr), PSLITE_OK);
  std::exit(0);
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
