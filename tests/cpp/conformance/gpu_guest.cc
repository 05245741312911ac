// What the library may do to a process that uses CUDA, and to one that does not. The double also ends any
// process that copies on a default or blocking stream, waits for one or for the whole device, or uses another
// context.
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <fstream>

#include "job.h"

namespace conformance {
namespace {

bool HasLoadedCuda() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("libcuda") != std::string::npos) return true;
  }
  return false;
}

// The variant is "gpu" for a worker whose values are there.
CASE(says_whether_it_has_loaded_cuda) {
  RunNode(Store(), [](Worker& worker) {
    for (const int size : kSizes) {
      Bytes vals = Variant() == "gpu" ? OnGpu(Pattern(size, 1)) : Pattern(size, 1);
      ps::Postoffice::Get()->van()->PinMemory(vals.data(), vals.size(), IsOnGpu(vals));
      worker.Wait(worker.ZPushPull({KeyOf(0)}, vals, &vals));
      EXPECT_SAME(OnHost(vals), Pattern(size, 1));
    }
    EXPECT_EQ(ps::ext::GpuPaths().empty(), Variant() != "gpu");
  });
  Say(HasLoadedCuda() ? "CUDA is loaded" : "CUDA is not loaded");
}

gpu::Context CurrentContext() {
  gpu::Context context = nullptr;
  GPU_CALL(cuCtxGetCurrent, &context);
  return context;
}

int ExchangeCaptureMode(int mode) {
  GPU_CALL(cuThreadExchangeStreamCaptureMode, &mode);
  return mode;
}

/// An echo of GPU values of every size, which makes no call to the driver while it runs.
class GpuEcho {
 public:
  GpuEcho() {
    if (Role() == ps::Node::SCHEDULER) return;
    for (const int size : kSizes) {
      inputs_.push_back(OnGpu(Pattern(size, 1)));
      outputs_.push_back(OnGpu(Bytes(size)));
    }
  }

  void Answer(const Meta& meta, const Pairs& request, Server* server) const {
    EXPECT_SAME(request.vals, Pattern(kSizes[meta.cmd], 1));
    server->Response(meta, PairsOf(request.keys, inputs_[meta.cmd]));
  }

  void Ask(Worker& worker, const Worker::Callback& done = nullptr) {
    for (int index = 0; index < static_cast<int>(inputs_.size()); ++index) {
      worker.Wait(worker.ZPushPull({KeyOf(0)}, inputs_[index], &outputs_[index], nullptr, index, done));
    }
  }

  void ExpectAnswers() const {
    for (const Bytes& output : outputs_) EXPECT_SAME(OnHost(output), Pattern(output.size(), 1));
  }

  Server::ReqHandle Handle() const {
    return [this](const Meta& meta, const Pairs& request, Server* server) { Answer(meta, request, server); };
  }

 private:
  std::vector<Bytes> inputs_;
  std::vector<Bytes> outputs_;
};

CASE(each_threads_cuda_state_stays_as_it_was) {
  GpuEcho echo;
  const auto expect_untouched = [] {
    EXPECT(CurrentContext() == nullptr);
    EXPECT_EQ(ExchangeCaptureMode(gpu::kGlobalCapture), gpu::kGlobalCapture);
  };
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        expect_untouched();
        echo.Answer(meta, request, server);
        expect_untouched();
      },
      [&](Worker& worker) {
        gpu::Context own = nullptr;
        GPU_CALL(cuCtxCreate_v2, &own, 0, 0);
        ExchangeCaptureMode(gpu::kThreadLocalCapture);
        echo.Ask(worker);
        const Bytes host(kSmall);
        const Bytes impostor(host.data(), kSmall, ps::GPU, 0, ps::CPU, 0);
        EXPECT_ERROR(kMisuse, "CUDA", worker.ZPush({KeyOf(0)}, impostor));
        EXPECT_EQ(ExchangeCaptureMode(gpu::kGlobalCapture), gpu::kThreadLocalCapture);
        gpu::Context popped = nullptr;
        GPU_CALL(cuCtxPopCurrent_v2, &popped);
        EXPECT(popped == own);
        echo.ExpectAnswers();
        echo.Ask(worker, expect_untouched);
        expect_untouched();
      });
}

// From before the library's first use of the GPU. Waiting or allocating in any thread would spoil it.
CASE(the_capture_of_a_cuda_graph_survives_transfers) {
  GpuEcho echo;
  RunNode(echo.Handle(), [&](Worker& worker) {
    const gpu::OnDevice current(0);
    gpu::Stream stream = nullptr;
    gpu::Graph graph = nullptr;
    GPU_CALL(cuStreamCreate, &stream, gpu::kNonBlockingStream);
    GPU_CALL(cuStreamBeginCapture_v2, stream, gpu::kGlobalCapture);
    echo.Ask(worker);
    EXPECT_EQ(gpu::Api().cuStreamEndCapture(stream, &graph), 0);
    echo.ExpectAnswers();
  });
}

// Like a data loader. CUDA does not work in the child.
CASE(a_child_of_a_gpu_node_exits_without_harm) {
  GpuEcho echo;
  RunNode(echo.Handle(), [&](Worker& worker) {
    echo.Ask(worker);
    std::FILE* const file = std::tmpfile();
    const pid_t child = fork();
    if (child == 0) {
      EXPECT_ERROR(kMisuse, "fork", echo.Ask(worker));
      ps::Finalize(0);
      EXPECT_EQ(std::fputc('c', file), 'c');
      std::exit(3);
    }
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, W_EXITCODE(3, 0));
    EXPECT_EQ(std::fseek(file, 0, SEEK_SET), 0);
    EXPECT_EQ(std::fgetc(file), 'c');
    EXPECT_EQ(std::fclose(file), 0);
    echo.Ask(worker);
    echo.ExpectAnswers();
  });
}

// The rest are not nodes. They show that the double would catch what the other cases rely on it to catch.

CASE(touches_gpu_memory) { Say(std::to_string(*static_cast<volatile char*>(gpu::Allocate(0, 1).data()))); }

CASE(the_double_copies_late) {
  const Bytes block = OnGpu(Bytes(kSmall, 'a'));
  const Bytes pinned = gpu::AllocatePinned(kSmall);
  const gpu::OnDevice current(0);
  // Or else a thread that lost its core for long might find the copy done.
  DOUBLE(set_fault)("copies_hang", true);
  GPU_CALL(cuMemcpyHtoDAsync_v2, gpu::AddressOf(block.data()), pinned.data(), kSmall, current.stream());
  EXPECT(DOUBLE(is_busy)(block.data(), 1));
  if (Variant() == "and_frees_too_early") gpu::Api().cuMemFree_v2(gpu::AddressOf(block.data()));
  Overwrite(pinned, Pattern(kSmall, 1));
  DOUBLE(set_fault)("copies_hang", false);
  SleepUntil([] { return DoubleCounts().copies_in_flight == 0; });
  EXPECT_SAME(OnHost(block), Pattern(kSmall, 1));
}

CASE(uses_the_default_cuda_stream) {
  const gpu::OnDevice current(0);
  gpu::Api().cuStreamSynchronize(nullptr);
}

}  // namespace
}  // namespace conformance
