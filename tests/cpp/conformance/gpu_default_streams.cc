// Arrays without an event, which work on CUDA's default streams has yet to write or read.
#include "job.h"

namespace conformance {
namespace {

constexpr int kBothSides = ps::kWorkerGroup + ps::kServerGroup;
constexpr int kPushes = 4;

/// Delays what follows in a stream, as a kernel would.
void Occupy(gpu::Stream stream) {
  const gpu::OnDevice current(0);
  GPU_CALL(
      cuLaunchHostFunc, stream, [](void*) { Linger(); }, nullptr);
}

/// `cudaMemset`, behind a kernel.
void FillLate(const Bytes& array, char filler) {
  const gpu::OnDevice current(0);
  Occupy(gpu::LegacyStream());
  GPU_CALL(cuMemsetD8_v2, gpu::AddressOf(array.data()), filler, array.size());
}

/// The same in a program that is compiled with `--default-stream per-thread`.
void FillLateInThisThread(const Bytes& array, char filler) {
  const gpu::OnDevice current(0);
  Occupy(gpu::PerThreadStream());
  GPU_CALL(cuMemsetD8Async, gpu::AddressOf(array.data()), filler, array.size(), gpu::PerThreadStream());
}

/// `cudaMemcpy` from pageable memory.
void CopyLate(const Bytes& array, char filler) {
  const gpu::OnDevice current(0);
  GPU_CALL(cuMemcpyHtoD_v2, gpu::AddressOf(array.data()), Bytes(array.size(), filler).data(), array.size());
}

constexpr void (*kLateWrites[])(const Bytes&, char) = {FillLate, FillLateInThisThread, CopyLate};

void AwaitDefaultStreams() {
  const gpu::OnDevice current(0);
  Counter reached;
  const auto note = [](void* counter) { static_cast<Counter*>(counter)->Add(); };
  GPU_CALL(cuLaunchHostFunc, gpu::LegacyStream(), note, &reached);
  reached.Await();
}

/// Shows `use` a stale array of each size, right after each late write of 'n' to it.
void AfterEachLateWrite(const std::function<void(Bytes)>& use) {
  for (const auto write : kLateWrites) {
    for (const int size : {kSmall, kLarge}) {
      const Bytes array = OnGpu(Bytes(size, 's'));
      write(array, 'n');
      use(array);
      AwaitDefaultStreams();
    }
  }
}

// The keys are in order, mixed, and in the hands of a slicer.
CASE(a_push_follows_the_default_streams) {
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_SAME(request.vals, Bytes(request.vals.size(), 'n'));
        server->Response(meta);
      },
      [](Worker& worker) {
        const auto push = [&](const Keys& keys) {
          AfterEachLateWrite([&](const Bytes& vals) {
            worker.Wait(worker.ZPush(keys, vals.segment(0, vals.size() / keys.size() * keys.size())));
          });
        };
        push(KeyOnEachServer());
        push({KeyOf(1), KeyOf(0), KeyOf(1, 1)});
        worker.set_slicer([](const Pairs& all, const std::vector<ps::Range>&, Worker::SlicedKVs* slices) {
          *slices = {{true, all}, {false, {}}};
        });
        push({KeyOf(0)});
      });
}

CASE(an_output_follows_the_default_streams) {
  RunNode([](const Meta& meta, const Pairs& request,
             Server* server) { server->Response(meta, PairsOf(request.keys, OnGpu(Pattern(meta.cmd, 1)))); },
          [](Worker& worker) {
            AfterEachLateWrite([&](Bytes output) {
              worker.Wait(worker.ZPull({KeyOf(0)}, &output, nullptr, static_cast<int>(output.size())));
              AwaitDefaultStreams();
              EXPECT_SAME(OnHost(output), Pattern(output.size(), 1));
            });
          });
}

CASE(a_reply_follows_the_default_streams) {
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        const Bytes vals = OnGpu(Bytes(kLarge, 's'));
        kLateWrites[meta.cmd](vals, 'n');
        server->Response(meta, PairsOf(request.keys, vals));
        AwaitDefaultStreams();
      },
      [](Worker& worker) {
        for (int write = 0; write < static_cast<int>(std::size(kLateWrites)); ++write) {
          Bytes output = gpu::Allocate(0, kLarge);
          worker.Wait(worker.ZPull({KeyOf(0)}, &output, nullptr, write));
          EXPECT_SAME(OnHost(output), Bytes(kLarge, 'n'));
        }
      });
}

/// The worker's part beside a `Keeper`. Each request has the number of its push as its command.
void PushNumberedPatterns(bool pulls_after_odd_ones) {
  Worker worker(0, 0);
  Barrier(kBothSides);
  for (int number = 0; number < kPushes; ++number) {
    Bytes pulled;
    worker.Wait(worker.ZPush({KeyOf(0)}, OnGpu(Pattern(kLarge, number)), {}, number));
    if (pulls_after_odd_ones && number % 2 == 1)
      worker.Wait(worker.ZPull({KeyOf(0)}, &pulled, nullptr, number));
  }
  Barrier(kBothSides);
  ps::Finalize(0);
}

/// A receive buffer, and a late copy of it for each push.
class Keeper {
 public:
  Keeper() {
    for (Bytes& each : kept_) each = gpu::Allocate(0, kLarge);
  }

  const Bytes& buffer() const { return buffer_; }

  void KeepLate(int number) const {
    const gpu::OnDevice current(0);
    Occupy(gpu::LegacyStream());
    GPU_CALL(cuMemcpyDtoD_v2, gpu::AddressOf(kept_[number].data()), gpu::AddressOf(buffer_.data()), kLarge);
  }

  /// Registers the buffer, and returns once the worker has had all its replies.
  void Receive(Server& server) const {
    server.RegisterRecvBufferWithRank(0, {KeyOf(0)}, buffer_);
    Barrier(kBothSides);
    Barrier(kBothSides);
  }

  void ExpectEveryPush() const {
    AwaitDefaultStreams();
    for (int number = 0; number < kPushes; ++number)
      EXPECT_SAME(OnHost(kept_[number]), Pattern(kLarge, number));
  }

 private:
  Bytes buffer_ = gpu::Allocate(0, kLarge);
  Bytes kept_[kPushes];
};

// The server clears its buffer before it registers it, and has each push copied away after its reply.
CASE(a_receive_buffer_follows_the_default_streams) {
  Join();
  if (ps::IsScheduler()) return ps::Finalize(0);
  if (ps::IsWorker()) return PushNumberedPatterns(/*pulls_after_odd_ones=*/false);
  const Keeper keeper;
  Server server(0);
  server.set_request_handle([&](const Meta& meta, const Pairs&, Server*) {
    keeper.KeepLate(meta.cmd);
    server.Response(meta);
  });
  FillLate(keeper.buffer(), 0);
  keeper.Receive(server);
  keeper.ExpectEveryPush();
  ps::Finalize(0);
}

// As an engine thread does, another than the handler's has the buffer copied away and then replies. A pull's
// handler does so too.
CASE(a_receive_buffer_follows_whoever_answers_for_it) {
  Join();
  if (ps::IsScheduler()) return ps::Finalize(0);
  if (ps::IsWorker()) return PushNumberedPatterns(/*pulls_after_odd_ones=*/true);
  const Keeper keeper;
  Server server(0);
  const auto keep_and_reply = [&](const Meta& meta) {
    keeper.KeepLate(meta.cmd);
    server.Response(meta, meta.push ? Pairs() : PairsOf({KeyOf(0)}, Bytes(1)));
  };
  std::vector<std::thread> engines;
  server.set_request_handle([&](const Meta& meta, const Pairs&, Server*) {
    if (!meta.push) return keep_and_reply(meta);
    if (meta.cmd % 2 == 1) return server.Response(meta);
    engines.emplace_back([&, meta] {
      Linger();
      keep_and_reply(meta);
    });
  });
  keeper.Receive(server);
  for (std::thread& engine : engines) engine.join();
  keeper.ExpectEveryPush();
  ps::Finalize(0);
}

// While a blocking stream is captured, any use of the legacy stream spoils the graph.
CASE(a_push_follows_the_legacy_stream_during_a_capture) {
  RunNode(Store(), [](Worker& worker) {
    const gpu::OnDevice current(0);
    gpu::Stream blocking = nullptr;
    GPU_CALL(cuStreamCreate, &blocking, 0);
    for (gpu::Stream stream : {blocking, gpu::PerThreadStream()}) {
      const Bytes vals = OnGpu(Bytes(kLarge, 's'));
      gpu::Graph graph = nullptr;
      FillLate(vals, 'n');
      GPU_CALL(cuStreamBeginCapture_v2, stream, gpu::kGlobalCapture);
      worker.Wait(worker.ZPush({KeyOf(0)}, vals));
      EXPECT_EQ(gpu::Api().cuStreamEndCapture(stream, &graph), 0);
      Bytes pulled;
      worker.Wait(worker.ZPull({KeyOf(0)}, &pulled));
      EXPECT_SAME(pulled, Bytes(kLarge, 'n'));
    }
  });
}

// A framework's backward pass keeps the default stream busy while finished gradients are pushed.
CASE(an_array_with_an_event_does_not_wait_for_the_default_streams) {
  RunNode(Store(), [](Worker& worker) {
    const gpu::OnDevice current(0);
    Bytes vals = OnGpu(Bytes(kLarge));
    gpu::Event done = nullptr;
    GPU_CALL(cuEventCreate, &done, gpu::kEventWithoutTiming);
    worker.Wait(worker.ZPush({KeyOf(0)}, vals));
    Counter pushed;
    const auto wait = [](void* counter) { static_cast<Counter*>(counter)->Await(); };
    GPU_CALL(cuLaunchHostFunc, gpu::LegacyStream(), wait, &pushed);
    worker.Wait(worker.ZPush({KeyOf(0)}, ps::ext::ReadyAfter(vals, done)));
    worker.Wait(worker.ZPushPull({KeyOf(0)}, ps::ext::ReadyAfter(vals, done), &vals));
    pushed.Add();
    AwaitDefaultStreams();
  });
}

}  // namespace
}  // namespace conformance
