// Values in GPU memory: where they land, and by which path.
#include <memory>

#include "job.h"

namespace conformance {
namespace {

constexpr int kTensor = (3 << 20) + 5;
constexpr int kBothSides = ps::kWorkerGroup + ps::kServerGroup;

void Pin(const Bytes& bytes) { ps::Postoffice::Get()->van()->PinMemory(bytes.data(), bytes.size(), true); }

Bytes BlockOf(const std::string& kind, size_t size) {
  if (kind == "managed") return gpu::AllocateManaged(0, size);
  if (kind == "async") return gpu::AllocateInStreamOrder(0, size);
  if (kind == "expandable") return gpu::AllocateExpandable(0, size);
  if (kind != "pinned") return gpu::Allocate(std::stoi(kind), size);
  Bytes block = gpu::Allocate(0, size);
  Pin(block);
  return block;
}

/// `kind` is "host", the number of a device, or on device 0 "managed", "async", "expandable" or "pinned".
Bytes MemoryOf(const std::string& kind, size_t size) {
  constexpr size_t kOffset = 4099;
  if (kind == "host") return Bytes(size);
  const Bytes block = BlockOf(kind, kOffset + size);
  return block.segment(kOffset, block.size());
}

/// Checks that a push has `Pattern(size, cmd)` and is in `buffer`, and answers a pull from there.
Server::ReqHandle ServeFrom(const Bytes& buffer) {
  return [buffer, size = size_t{0}](const Meta& meta, const Pairs& request, Server* server) mutable {
    if (meta.push) {
      size = request.vals.size();
      EXPECT(request.vals.data() == buffer.data());
      EXPECT_EQ(request.vals.src_device_type_, buffer.src_device_type_);
      EXPECT_EQ(request.vals.src_device_id_, buffer.src_device_id_);
      EXPECT_SAME(OnHost(request.vals), Pattern(size, meta.cmd));
    }
    server->Response(meta, meta.pull ? PairsOf(request.keys, buffer.segment(0, size)) : Pairs());
  };
}

void ExpectPushAndPull(Worker& worker, const Keys& keys, const Bytes& pushed, Bytes pulled, int seed) {
  Overwrite(pushed, Pattern(pushed.size(), seed));
  worker.Wait(worker.ZPush(keys, pushed, {}, seed));
  worker.Wait(worker.ZPull(keys, &pulled));
  EXPECT_SAME(OnHost(pulled), Pattern(pushed.size(), seed));
}

/// Says each path with its share of `kTensor`s, once the node has counted so many.
void SayPaths(int tensors, ps::Postoffice* office = ps::Postoffice::Get()) {
  std::map<std::string, uint64_t> counted;
  SleepUntil([&] {
    const ps::ext::Statistics counts = ps::ext::GetStatistics(office);
    counted = {
        {"ipc", counts.gpu_ipc_bytes}, {"rdma", counts.gpu_rdma_bytes}, {"staged", counts.gpu_staged_bytes}};
    return counted["ipc"] + counted["rdma"] + counted["staged"] >= uint64_t{kTensor} * tensors;
  });
  std::string line = "paths:";
  for (const auto& [path, bytes] : counted) {
    EXPECT_EQ(bytes % kTensor, 0);
    if (bytes > 0) line += " " + std::to_string(bytes / kTensor) + " " + path;
  }
  for (const auto& used : ps::ext::GpuPaths(office)) {
    EXPECT(used.bytes > 0);
    counted.at(used.path) -= used.bytes;
    Say(used.path + " because " + used.reason);
  }
  for (const auto& [path, unexplained] : counted) EXPECT_EQ(unexplained, 0);
  Say(line);
  Say("pinned MiB: " + std::to_string(ps::ext::GetStatistics(office).gpu_pinned_bytes >> 20) + ".");
}

// The variant is the kind of this node's memory. Only the first push is sure to find its buffer idle.
CASE(says_which_gpu_paths_a_push_and_a_pull_take) {
  Join();
  if (ps::IsScheduler()) return ps::Finalize(0);
  const Keys keys{KeyOf(0)};
  const Bytes pushed = MemoryOf(Variant(), kTensor);
  const Bytes other = MemoryOf(Variant(), kTensor);
  Server server(0);
  server.set_request_handle(ServeFrom(other));
  if (ps::IsServer()) server.RegisterRecvBufferWithRank(0, keys, other);
  Worker worker(0, 1);
  Barrier(kBothSides);
  if (ps::IsWorker()) ExpectPushAndPull(worker, keys, pushed, other, 0);
  Barrier(kBothSides);
  SayPaths(IsOnGpu(pushed) ? 2 : 0);
  Barrier(kBothSides);
  for (int seed = 1; seed < 3 && ps::IsWorker(); ++seed) ExpectPushAndPull(worker, keys, pushed, other, seed);
  if (ps::IsWorker() && IsOnGpu(pushed) && DOUBLE(was_shared) != nullptr) {
    const bool was_shared = DOUBLE(was_shared)(pushed.data()) || DOUBLE(was_shared)(other.data());
    Say(was_shared ? "its memory was shared" : "its memory was never shared");
  }
  ps::Finalize(0);
}

CASE(says_which_gpu_paths_a_joint_process_takes) {
  ps::StartPS(0, ps::Node::JOINT, -1, true);
  SayLinks();
  const Bytes buffer = MemoryOf("0", kTensor);
  Server server(0);
  server.RegisterRecvBufferWithRank(0, {KeyOf(0)}, buffer);
  server.set_request_handle(ServeFrom(buffer));
  Worker worker(0, 0);
  ExpectPushAndPull(worker, {KeyOf(0)}, MemoryOf("0", kTensor), MemoryOf("0", kTensor), 1);
  SayPaths(2, ps::Postoffice::GetWorker());
  SayPaths(2, ps::Postoffice::GetServer());
  ps::Finalize(0);
}

// Not a node.
CASE(says_how_many_gpus_there_are) { Say("GPUs: " + std::to_string(gpu::DeviceCount())); }

// The sizes lie around those at which the library changes its way.
CASE(gpu_values_of_every_size_stay_within_their_arrays) {
  constexpr size_t kGuard = 61;
  const auto guarded = [](const Bytes& content) {
    return Concatenated({Bytes(kGuard, 'g'), content, Bytes(kGuard, 'g')});
  };
  const auto inside = [](const Bytes& whole) { return whole.segment(kGuard, whole.size() - kGuard); };
  Join();
  if (ps::IsScheduler()) return ps::Finalize(0);
  const Keys keys{KeyOf(0)};
  const Bytes buffer = OnGpu(guarded(Bytes(kTensor, 'g')));
  Server server(0);
  // The sizes grow, so all beyond a push is still as it was.
  server.set_request_handle(
      [&, serve = ServeFrom(inside(buffer))](const Meta& meta, const Pairs& request, Server*) {
        const Bytes around = buffer.segment(0, request.vals.size() + 2 * kGuard);
        if (meta.push) EXPECT_SAME(OnHost(around), guarded(Pattern(request.vals.size(), meta.cmd)));
        serve(meta, request, &server);
      });
  if (ps::IsServer()) server.RegisterRecvBufferWithRank(0, keys, inside(buffer));
  Barrier(kBothSides);
  if (ps::IsServer()) return ps::Finalize(0);
  Worker worker(0, 1);
  for (const int edge : {2, PSLITE_COPIED_BYTES - 8, 32 << 10, 256 << 10, 512 << 10, 1 << 20}) {
    for (const int size : {edge - 1, edge, edge + 1}) {
      const Bytes output = OnGpu(guarded(Bytes(size)));
      ExpectPushAndPull(worker, keys, inside(OnGpu(guarded(Bytes(size)))), inside(output), size);
      EXPECT_SAME(OnHost(output), guarded(Pattern(size, size)));
    }
  }
  ps::Finalize(0);
}

// All at once, and more than the test lets the pinned pool hold.
CASE(many_gpu_values_are_in_flight_at_once) {
  constexpr int kRequests = 12;
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        const Bytes reply = CachingAllocator::Allocate(request.vals.size());
        Overwrite(reply, request.vals);
        server->Response(meta, PairsOf(request.keys, reply));
      },
      [](Worker& worker) {
        const size_t size = kLarge * ps::NumServers();
        std::vector<Bytes> inputs;
        std::vector<Bytes> outputs;
        for (int number = 0; number < kRequests; ++number) {
          inputs.push_back(OnGpu(Pattern(size, number)));
          outputs.push_back(gpu::Allocate(0, size));
        }
        Ints timestamps(kRequests);
        for (int number = 0; number < kRequests; ++number) {
          // Each overtakes the one before.
          const auto check = [&, number] { EXPECT_SAME(OnHost(outputs[number]), Pattern(size, number)); };
          timestamps[number] = worker.ZPushPull(KeyOnEachServer(), inputs[number], &outputs[number], nullptr,
                                                0, check, number);
        }
        WaitForAll(worker, timestamps);
      });
}

// Over RDMA.
CASE(pulls_more_than_the_device_buffers_hold) {
  static constexpr int kBytes = (11 << 20) + 5;
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        const Bytes reply = MemoryOf("pinned", kBytes);
        Overwrite(reply, Pattern(kBytes, 1));
        server->Response(meta, PairsOf(request.keys, reply));
      },
      [](Worker& worker) {
        Bytes pulled = MemoryOf("0", kBytes);
        worker.Wait(worker.ZPull({KeyOf(0)}, &pulled));
        EXPECT_SAME(OnHost(pulled), Pattern(kBytes, 1));
        EXPECT_EQ(ps::ext::GetStatistics().gpu_rdma_bytes, kBytes);
      });
}

CASE(a_gpu_push_lands_on_the_host_whatever_its_destination) {
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_EQ(request.vals.src_device_type_, ps::CPU);
        EXPECT_EQ(request.vals.dst_device_type_, ps::GPU);
        EXPECT_EQ(request.vals.dst_device_id_, 7);
        EXPECT_SAME(request.vals, Pattern(meta.cmd, 1));
        server->Response(meta);
      },
      [](Worker& worker) {
        for (const int size : kSizes) {
          for (Bytes vals : {Pattern(size, 1), OnGpu(Pattern(size, 1))}) {
            vals.dst_device_type_ = ps::GPU;
            vals.dst_device_id_ = 7;
            worker.Wait(worker.ZPush({KeyOf(0)}, vals, {}, size));
          }
        }
      });
}

// As bytedance/ps-lite's benchmark describes it: the source is the worker's memory.
CASE(a_gpu_receive_buffer_may_be_described_as_a_destination) {
  Server server(0);
  if (Role() == ps::Node::SERVER) {
    const Bytes buffer = gpu::Allocate(0, kLarge);
    server.RegisterRecvBufferWithRank(0, {7}, Bytes(buffer.data(), kLarge, ps::CPU, 0, ps::GPU, 0));
    server.set_request_handle(ServeFrom(buffer));
  }
  Join();
  if (!ps::IsWorker()) return ps::Finalize(0);
  Worker worker(0, 1);
  for (const int size : kSizes) ExpectPushAndPull(worker, {7}, Bytes(size), Bytes(size), size);
  ps::Finalize(0);
}

// A mapping or a registration that outlived its block would still show the old bytes. With the variant
// "pinned", the program pins its blocks and never unpins them.
CASE(gpu_blocks_that_are_freed_and_made_again_are_never_stale) {
  constexpr int kSizesInTurn[] = {1 << 20, 1 << 20, 2 << 20, 100'000, 1 << 20};
  Join();
  if (ps::IsScheduler()) return ps::Finalize(0);
  const Keys keys{KeyOf(0)};
  Worker worker(0, 1);
  std::set<const char*> addresses;
  int seed = 0;
  for (const int size : kSizesInTurn) {
    Counter freed;
    // The program frees it when the library has let go of it.
    const auto allocate = [&] {
      Bytes owner;
      Bytes block = gpu::Allocate(0, size);
      addresses.insert(block.data());
      if (Variant() == "pinned") Pin(block);
      const auto release = [block, &freed](char*) mutable {
        block.clear();
        freed.Add();
      };
      owner.reset(block.data(), size, release, ps::GPU, 0);
      return owner;
    };
    if (ps::IsServer()) {
      Server server(0);
      const Bytes buffer = allocate();
      server.RegisterRecvBufferWithRank(0, keys, buffer);
      server.set_request_handle(ServeFrom(buffer));
      Barrier(kBothSides);
      Barrier(kBothSides);
    } else {
      Barrier(kBothSides);
      const Bytes pushed = allocate();
      ExpectPushAndPull(worker, keys, pushed, allocate(), ++seed);
      Barrier(kBothSides);
    }
    freed.Await(ps::IsServer() ? 1 : 2);
  }
  if (DOUBLE(count) != nullptr) EXPECT(addresses.size() < std::size(kSizesInTurn) * (ps::IsServer() ? 1 : 2));
  GpuReport::Get().Note(ps::Postoffice::Get());
  ps::Finalize(0);
}

// The worker maps two blocks that the server has pinned. That frees one, or with the variant "unpins" unpins
// it, and on its cue leaves with the other. The worker's driver takes long to close the first.
CASE(mappings_of_a_peers_gpu_blocks_are_closed) {
  Join();
  if (ps::IsScheduler()) return ps::Finalize(0);
  if (ps::IsServer()) {
    Bytes blocks[] = {OnGpu(Pattern(kLarge, 0)), OnGpu(Pattern(kLarge, 1))};
    for (const Bytes& block : blocks) Pin(block);
    Server server(0);
    server.set_request_handle([&](const Meta& meta, const Pairs& request, Server*) {
      server.Response(meta, PairsOf(request.keys, blocks[meta.cmd]));
    });
    Barrier(kBothSides);
    if (Variant() == "unpins") {
      ps::ext::UnpinMemory(blocks[0].data(), blocks[0].size());
    } else {
      blocks[0].clear();
    }
    AwaitCue();
    ps::Finalize(0, false);
    Say("finalized");
    return AwaitCue();
  }
  Worker worker(0, 0);
  Bytes pulled = gpu::Allocate(0, kLarge);
  const auto expect_pull = [&](int block) {
    worker.Wait(worker.ZPull({KeyOf(0)}, &pulled, nullptr, block));
    EXPECT_SAME(OnHost(pulled), Pattern(kLarge, block));
  };
  for (const int block : {0, 1, 0, 1}) expect_pull(block);
  EXPECT_EQ(DoubleCounts().open_imports, 2);
  DOUBLE(set_fault)("closes_hang", true);
  Barrier(kBothSides);
  SleepUntil([] { return DoubleCounts().closes_in_flight == 1; });
  expect_pull(1);
  DOUBLE(set_fault)("closes_hang", false);
  SleepUntil([] { return DoubleCounts().open_imports == 1; });
  Say("closed the freed block");
  AwaitCue();
  SleepUntil([] { return DoubleCounts().open_imports == 0; });
  ps::Finalize(0);
}

// Over RDMA, whose registrations the statistics count.
CASE(gpu_memory_is_registered_only_while_it_is_pinned_or_a_receive_buffer) {
  Join();
  if (ps::IsScheduler()) return ps::Finalize(0);
  const Bytes block = gpu::Allocate(0, kTensor);
  const auto registered = [] { return ps::ext::GetStatistics().registered_bytes; };
  Barrier(kBothSides);
  const uint64_t before = registered();
  const auto expect_registered = [&](bool is_expected) { EXPECT_EQ(registered() > before, is_expected); };
  if (ps::IsServer()) {
    Server server(0);
    server.RegisterRecvBufferWithRank(0, {KeyOf(0)}, block);
    expect_registered(true);
    const uint64_t registrations = ps::ext::GetStatistics().registrations;
    server.RegisterRecvBufferWithRank(0, {KeyOf(0)}, block);
    EXPECT_EQ(ps::ext::GetStatistics().registrations, registrations);
  } else {
    const Bytes halves[] = {block.segment(0, kTensor / 2), block.segment(kTensor / 2, kTensor)};
    for (const Bytes& half : halves) Pin(half);
    for (const Bytes& half : halves) {
      expect_registered(true);
      ps::ext::UnpinMemory(half.data(), half.size());
    }
  }
  expect_registered(false);
  ps::Finalize(0);
}

}  // namespace
}  // namespace conformance
