// Arrays that are not ready until a CUDA event has completed.
#include <list>

#include "job.h"

namespace conformance {
namespace {

/// An event that completes only once it is opened, as if a kernel ran before it. Meanwhile a real driver may
/// block any call that allocates or frees.
class Gate {
 public:
  Gate() {
    const gpu::OnDevice current(0);
    const auto wait = [](void* opened) { static_cast<Counter*>(opened)->Await(); };
    GPU_CALL(cuEventCreate, &event_, gpu::kEventWithoutTiming);
    GPU_CALL(cuLaunchHostFunc, Stream(), wait, &opened_);
    GPU_CALL(cuEventRecord, event_, Stream());
    EXPECT_EQ(gpu::Api().cuEventQuery(event_), gpu::kNotReady);
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  ~Gate() {
    Open();
    const gpu::OnDevice current(0);
    EXPECT_EQ(gpu::Api().cuStreamSynchronize(Stream()), 0);
    EXPECT_EQ(gpu::Api().cuEventDestroy_v2(event_), 0);
  }

  Bytes Guard(const Bytes& array) const { return ps::ext::ReadyAfter(array, event_); }
  void Open() { opened_.Add(); }

 private:
  static gpu::Stream Stream() {
    static gpu::Stream stream = nullptr;
    if (stream == nullptr) GPU_CALL(cuStreamCreate, &stream, gpu::kNonBlockingStream);
    return stream;
  }

  Counter opened_;
  gpu::Event event_ = nullptr;
};

/// Of each size, one on the GPU and one on the host.
std::vector<Bytes> StaleArrays() {
  std::vector<Bytes> arrays;
  for (const int size : kSizes) arrays.insert(arrays.end(), {OnGpu(Bytes(size, 's')), Bytes(size, 's')});
  return arrays;
}

/// Has the library make what it needs for the GPU, before any gate is shut.
void WarmUp(Worker& worker) { worker.Wait(worker.ZPush({KeyOf(0, 99)}, OnGpu(Bytes(kLarge)), {}, -1)); }

/// A round trip past whatever waits, and time for that to go too early.
void Overtake(Worker& worker) {
  worker.Wait(worker.ZPush({KeyOf(0, 99)}, Bytes(1), {}, -1, nullptr, 1));
  Linger();
}

CASE(a_push_is_not_read_before_its_event) {
  RunNode(Store(), [](Worker& worker) {
    WarmUp(worker);
    for (const Bytes& vals : StaleArrays()) {
      Gate gate;
      const int timestamp = worker.ZPush({KeyOf(0)}, gate.Guard(vals));
      Overtake(worker);
      Overwrite(vals, Pattern(vals.size(), IsOnGpu(vals)));
      gate.Open();
      worker.Wait(timestamp);
      Bytes pulled;
      worker.Wait(worker.ZPull({KeyOf(0)}, &pulled));
      EXPECT_SAME(pulled, Pattern(vals.size(), IsOnGpu(vals)));
    }
  });
}

CASE(an_output_is_not_written_before_its_event) {
  RunNode(Store(), [](Worker& worker) {
    WarmUp(worker);
    for (const Bytes& output : StaleArrays()) {
      worker.Wait(worker.ZPush({KeyOf(0)}, Pattern(output.size(), 1)));
      Gate gate;
      Bytes guarded = gate.Guard(output);
      const int timestamp = worker.ZPull({KeyOf(0)}, &guarded);
      Overtake(worker);
      EXPECT_SAME(OnHost(output), Bytes(output.size(), 's'));
      gate.Open();
      worker.Wait(timestamp);
      EXPECT_SAME(OnHost(output), Pattern(output.size(), 1));
    }
  });
}

CASE(a_reply_is_not_read_before_its_event) {
  const std::vector<Bytes> arrays = Role() != ps::Node::SCHEDULER ? StaleArrays() : std::vector<Bytes>();
  std::list<Gate> gates;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        if (meta.cmd < 0) return server->Response(meta, PairsOf(request.keys, arrays[0]));
        const Bytes& vals = arrays.at(meta.cmd);
        Gate& gate = gates.emplace_back();
        server->Response(meta, PairsOf(request.keys, gate.Guard(vals)));
        Linger();
        Overwrite(vals, Pattern(vals.size(), meta.cmd));
        gate.Open();
      },
      [&](Worker& worker) {
        WarmUp(worker);
        for (int index = 0; index < static_cast<int>(arrays.size()); ++index) {
          Bytes output = gpu::Allocate(0, arrays[index].size());
          worker.Wait(worker.ZPull({KeyOf(0)}, &output, nullptr, index));
          EXPECT_SAME(OnHost(output), Pattern(output.size(), index));
        }
      });
}

CASE(an_event_holds_up_only_what_must_follow_its_request) {
  enum Command { kGated, kEqual, kLower, kHigher, kElsewhere };
  Ints order;
  RunNode(
      [&](const Meta& meta, const Pairs&, Server* server) {
        if (meta.cmd >= 0) order.push_back(meta.cmd);
        server->Response(meta);
      },
      [](Worker& worker) {
        WarmUp(worker);
        const Bytes vals = OnGpu(Bytes(kLarge));
        Gate gate;
        const Ints held{worker.ZPush({KeyOf(0)}, gate.Guard(vals), {}, kGated),
                        worker.ZPush({KeyOf(0)}, Bytes(1), {}, kEqual),
                        worker.ZPush({KeyOf(0)}, Bytes(1), {}, kLower, nullptr, -1)};
        worker.Wait(worker.ZPush({KeyOf(1)}, vals, {}, kElsewhere));
        Linger();
        worker.Wait(worker.ZPush({KeyOf(0)}, vals, {}, kHigher, nullptr, 1));
        gate.Open();
        WaitForAll(worker, held);
      });
  if (!ps::IsServer()) return;
  EXPECT_SAME(order, ps::MyRank() == 0 ? Ints{kHigher, kGated, kEqual, kLower} : Ints{kElsewhere});
}

// It needs the double.
CASE(a_thread_that_polls_notices_an_event) {
  RunNode(Store(), [](Worker& worker) {
    WarmUp(worker);
    const Bytes vals = OnGpu(Bytes(kLarge));
    DOUBLE(set_fault)("gpu_thread_blind", true);
    Gate gate;
    Counter done;
    worker.ZPush({KeyOf(0)}, gate.Guard(vals), {}, 0, [&] { done.Add(); });
    gate.Open();
    while (done.count() == 0) Overtake(worker);
  });
}

// The variant says whether the event completes on the cue, or the job fails first.
CASE(pushes_behind_an_event) {
  RunNode(Store(), [](Worker& worker) {
    WarmUp(worker);
    const Bytes vals = OnGpu(Bytes(kLarge));
    Gate gate;
    const int timestamp = worker.ZPush({KeyOf(0)}, gate.Guard(vals));
    Say("pushed");
    if (Variant() == "for_ever") return SayFailureOf("Wait", [&] { worker.Wait(timestamp); });
    AwaitCue();
    gate.Open();
    worker.Wait(timestamp);
  });
}

CASE(leaves_with_a_push_behind_an_event) {
  Join();
  Worker worker(0, 0);
  const Bytes vals = OnGpu(Bytes(kLarge));
  ps::Postoffice::Get()->van()->PinMemory(vals.data(), vals.size(), true);
  Gate gate;
  worker.ZPush({KeyOf(0, 1)}, gate.Guard(vals));
  InThreads(2, [&](int thread) {
    if (thread == 0) return ps::Finalize(0, false);
    Linger();
    Overwrite(vals, Pattern(kLarge, 1));
    gate.Open();
  });
}

}  // namespace
}  // namespace conformance
