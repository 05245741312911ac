// Workers that exit with GPU requests under way. CUDA's driver shuts down in an exit hook of its own, which
// is newer than the library's.
#include <sys/wait.h>

#include <cstdlib>

#include "job.h"

namespace conformance {
namespace {

constexpr int kAnswerThePull = 1;

/// Values that are ready once `delay` has run in the default stream.
Bytes ReadyAfterRunning(void (*delay)(void*)) {
  Bytes vals = OnGpu(Pattern(kLarge, 1));
  const gpu::OnDevice current(0);
  GPU_CALL(cuLaunchHostFunc, gpu::LegacyStream(), delay, nullptr);
  return vals;
}

/// The variant names the API.
void PushAndExit(void (*delay)(void*)) {
  if (Variant() == "c") {
    pslite_node* const node = StartByTheCApi();
    EXPECT_EQ(pslite_node_barrier(node, kEveryone), PSLITE_OK);
    PushByTheCApiAndExit(node, ReadyAfterRunning(delay));
  }
  Join();
  Worker worker(0, 0);
  worker.ZPush({1}, ReadyAfterRunning(delay));
  std::exit(0);
}

CASE(exits_with_a_gpu_push_queued) {
  PushAndExit([](void*) {
    for (int times = 0; times < 4; ++times) Linger();
  });
}

CASE(exits_with_a_gpu_push_queued_until_the_cue) {
  PushAndExit([](void*) { AwaitCue(); });
}

// The job is elastic, and the child joins it as a further worker.
CASE(a_forked_child_of_a_gpu_node_pushes_and_exits) {
  RunNode(nullptr, [](Worker& worker) {
    worker.Wait(worker.ZPush({1}, OnGpu(Pattern(kLarge, 1))));
    const pid_t child = fork();
    if (child == 0) {
      EXPECT_EQ(setenv("DMLC_RANK", "1", 1), 0);  // NOLINT(concurrency-mt-unsafe): it has one thread.
      PushByTheCApiAndExit(StartByTheCApi(), Pattern(kLarge, 1));
    }
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  });
}

// The variant says where the server has its values.
CASE(a_reply_comes_after_the_driver_has_shut_down) {
  Join();
  if (ps::IsScheduler()) return ps::Finalize(0);
  if (ps::IsServer()) {
    Server server(0);
    Meta pull;
    server.set_request_handle([&](const Meta& meta, const Pairs&, Server*) {
      if (meta.cmd != kAnswerThePull) {
        pull = meta;
        return;
      }
      const Bytes vals(kLarge);
      server.Response(pull, PairsOf({KeyOf(0)}, Variant() == "gpu" ? OnGpu(vals) : vals));
      server.Response(meta);
    });
    return ps::Finalize(0);
  }
  static Worker worker(0, 0);
  static int pull = 0;
  const auto go_on_without_the_driver = [] {
    int count = 0;
    EXPECT_EQ(gpu::Api().cuDeviceGetCount(&count), gpu::kDeinitialized);
    worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, kAnswerThePull));
    worker.Wait(pull);
    char* const address = reinterpret_cast<char*>(kLarge);
    EXPECT_ERROR(kMisuse, "has shut down",
                 worker.ZPush({KeyOf(0)}, Bytes(address, 1, ps::GPU, 0, ps::CPU, 0)));
    ps::Finalize(0);
  };
  EXPECT_EQ(std::atexit(go_on_without_the_driver), 0);
  Bytes output = gpu::Allocate(0, kLarge);
  pull = worker.ZPull({KeyOf(0)}, &output);
  std::exit(0);
}

}  // namespace
}  // namespace conformance
