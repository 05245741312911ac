// What matters only where a device moves the bytes: which memory is registered, and for how long.
#include "rdma.h"

#include <sys/wait.h>

#include <fstream>
#include <numeric>
#include <utility>

namespace conformance {
namespace {

/// The variant says why the worker's memory is registered, and may give the server a receive buffer.
CASE(moves_large_values_and_says_what_was_copied) {
  constexpr int kRounds = 8;
  Join();
  if (ps::IsScheduler()) return ps::Finalize(0);
  const auto server = ps::IsServer() ? std::make_unique<Server>(0) : nullptr;
  const auto worker = ps::IsWorker() ? std::make_unique<Worker>(0, 0) : nullptr;
  Bytes pushed = Pages(kMebibyte);
  Bytes pulled = Pages(kMebibyte);
  if (server) server->set_request_handle(Mirror());
  if (server && Variant() == "receive_buffer") server->RegisterRecvBufferWithRank(0, Keys{KeyOf(0)}, pulled);
  if (worker && Variant() != "unpinned") {
    Pin(pushed);
    Pin(pulled);
  }
  const auto run = [&](int rounds) {
    Barrier(ps::kWorkerGroup + ps::kServerGroup);
    for (int round = 0; round < rounds && worker; ++round) {
      ExpectRoundTrip(*worker, pushed, pulled, round);
      // A receive buffer is free only once the server has learned that its reply was read.
      worker->Wait(worker->ZPush(Keys{KeyOf(0) + 1}, Bytes(1)));
    }
    Barrier(ps::kWorkerGroup + ps::kServerGroup);
    return ps::ext::GetStatistics();
  };
  const ps::ext::Statistics warm = run(2);
  const ps::ext::Statistics later = run(kRounds);
  EXPECT_EQ(later.registrations, warm.registrations);
  // Rounded, since a write is counted only after it has left, which may be after the barrier.
  const uint64_t each_round = (later.rdma_staged_bytes - warm.rdma_staged_bytes) / kRounds;
  Say("copies of each value: " + std::to_string((each_round + kMebibyte / 2) / kMebibyte));
  ps::Finalize(0);
}

/// The server reads its buffer late, for a pull of the buffer's key and of another.
CASE(a_push_does_not_land_before_an_earlier_pull_is_answered) {
  Join();
  const Keys keys{KeyOf(0)};
  Bytes buffer = Pages(kMebibyte / 16);
  const auto server = ps::IsServer() ? std::make_unique<Server>(0) : nullptr;
  if (server) {
    server->RegisterRecvBufferWithRank(0, keys, buffer);
    server->set_request_handle([&](const Meta& meta, const Pairs& request, Server* own) {
      if (!meta.push) std::this_thread::sleep_for(std::chrono::milliseconds(300));
      own->Response(meta, meta.push ? Pairs() : PairsOf(request.keys, buffer));
    });
  }
  if (!ps::IsScheduler()) Barrier(ps::kWorkerGroup + ps::kServerGroup);
  if (!ps::IsWorker()) return ps::Finalize(0);
  Worker worker(0, 0);
  Bytes pushed = Pages(buffer.size());
  Pin(pushed);
  Fill(pushed, 0);
  worker.Wait(worker.ZPush(keys, pushed));
  for (const int index : {0, 1}) {
    Bytes pulled;
    Fill(pushed, index + 1);
    const int pull = worker.ZPull(Keys{KeyOf(0, index)}, &pulled);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    worker.Wait(worker.ZPush(keys, pushed));
    worker.Wait(pull);
    EXPECT_SAME(pulled, Pattern(pushed.size(), index));
  }
  ps::Finalize(0);
}

/// Like an engine thread of BytePS, it replies when the library's threads have gone to sleep.
CASE(is_answered_by_a_thread_that_never_polls) {
  const auto answer = [](const Meta& meta, const Pairs& /*request*/, Server* server) {
    std::thread([=] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      server->Response(meta);
    }).detach();
  };
  RunNode(answer, [](Worker& worker) {
    for (int push = 0; push < 25; ++push) worker.Wait(worker.ZPush(Keys{KeyOf(0)}, Bytes(8)));
  });
}

/// Writing after a fork gives a process new pages, unless the kernel knows that a device has the old ones.
CASE(registered_memory_survives_a_fork) {
  RunNode(Mirror(), [](Worker& worker) {
    Bytes pushed(kMebibyte);
    Bytes pulled(kMebibyte);
    Pin(pushed);
    Pin(pulled);
    ExpectRoundTrip(worker, pushed, pulled, 1);
    int gate[2];
    EXPECT_EQ(pipe(gate), 0);
    const pid_t child = fork();
    if (child == 0) {
      char end = 0;
      close(gate[1]);
      std::exit(static_cast<int>(read(gate[0], &end, 1)));  // NOLINT(concurrency-mt-unsafe)
    }
    ExpectRoundTrip(worker, pushed, pulled, 2);
    close(gate[1]);
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    ExpectRoundTrip(worker, pushed, pulled, 3);
  });
}

CASE(unpinning_gives_the_pages_back) {
  RunNode(Mirror(), [](Worker& worker) {
    Bytes pushed = Pages(kMebibyte);
    Bytes pulled(kMebibyte);
    const uint64_t before = ps::ext::GetStatistics().registered_bytes;
    Pin(pushed);
    EXPECT(ps::ext::GetStatistics().registered_bytes >= before + kMebibyte);
    ExpectRoundTrip(worker, pushed, pulled, 1);
    ps::ext::UnpinMemory(pushed.data(), pushed.size());
    EXPECT_EQ(ps::ext::GetStatistics().registered_bytes, before);
    ExpectRoundTrip(worker, pushed, pulled, 2);
  });
}

/// In elements, from the first layer to the last.
Ints ResNet50() {
  Ints lengths;
  const auto convolution = [&](int inputs, int outputs, int kernel) {
    lengths.insert(lengths.end(), {inputs * outputs * kernel * kernel, outputs, outputs});
  };
  int channels = 64;
  convolution(3, channels, 7);
  for (const auto& [width, blocks] : {std::pair{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
    for (int block = 0; block < blocks; ++block, channels = 4 * width) {
      convolution(channels, width, 1);
      convolution(width, width, 3);
      convolution(width, 4 * width, 1);
      if (block == 0) convolution(channels, 4 * width, 1);
    }
  }
  lengths.insert(lengths.end(), {channels * 1000, 1000});
  return lengths;
}

/// Sums like BytePS's server, in the first array that it receives, and answers once every worker has pushed.
class Summer {
 public:
  void operator()(const Meta& meta, const ps::KVPairs<uint32_t>& request, ps::KVServer<uint32_t>* server) {
    auto& [sum, waiting] = tensors_[request.keys[0]];
    if (waiting.empty()) {
      sum = request;
    } else {
      std::transform(sum.vals.begin(), sum.vals.end(), request.vals.begin(), sum.vals.begin(), std::plus<>());
    }
    waiting.push_back(meta);
    if (static_cast<int>(waiting.size()) < ps::NumWorkers()) return;
    for (const Meta& each : waiting) server->Response(each, sum);
    tensors_.erase(request.keys[0]);
  }

 private:
  std::map<ps::Key, std::pair<ps::KVPairs<uint32_t>, std::vector<Meta>>> tensors_;
};

/// The workers go through the tensors in opposite orders, so half of all are held before the first reply.
CASE(sums_the_tensors_of_resnet50) {
  Join();
  if (!ps::IsWorker()) {
    ps::KVServer<uint32_t> server(0);
    server.set_request_handle(Summer());
    return ps::Finalize(0);
  }
  const Ints lengths = ResNet50();
  const int count = static_cast<int>(lengths.size());
  const uint32_t workers = ps::NumWorkers();
  std::vector<ps::SArray<uint32_t>> tensors(count);
  for (int index = 0; index < count; ++index) {
    ps::SArray<uint32_t>& tensor = tensors[index];
    tensor.resize(lengths[index]);
    std::iota(tensor.begin(), tensor.end(), (index << 22) + ps::MyRank());
    if (index % 2 == ps::MyRank() % 2) Pin(Bytes(tensor));
  }
  ps::KVWorker<uint32_t> worker(0, 0);
  Ints timestamps;
  for (int turn = 0; turn < count; ++turn) {
    const int index = ps::MyRank() % 2 == 0 ? turn : count - 1 - turn;
    const Keys keys{KeyOf(index / 3 % ps::NumServers(), index)};
    timestamps.push_back(worker.ZPushPull(keys, tensors[index], &tensors[index]));
  }
  size_t right = 0;
  for (const int timestamp : timestamps) worker.Wait(timestamp);
  for (int index = 0; index < count; ++index) {
    uint32_t expected = workers * (index << 22) + workers * (workers - 1) / 2;
    for (const uint32_t sum : tensors[index])
      right += sum == std::exchange(expected, expected + workers) ? 1 : 0;
  }
  Say(std::to_string(right) + " sums are right in " + std::to_string(count) + " tensors");
  ps::Finalize(0);
}

/// After traffic with every peer, says how many KiB the kernel counts as pinned.
CASE(says_what_is_pinned) {
  RunNode(Store(), [](Worker& worker) {
    for (int server = 0; server < ps::NumServers(); ++server) ExpectRoundTrips(worker, Keys{KeyOf(server)});
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
      if (line.rfind("VmPin:", 0) == 0) Say(line);
    }
  });
}

}  // namespace
}  // namespace conformance
