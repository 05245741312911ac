// One node of a job that counts the heap allocations of its whole process while it pushes and pulls, or,
// given an argument, while it is idle. With `CONFORMANCE_GPU` set, its values are on the double of CUDA,
// whose allocations count too.
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <string>
#include <thread>

#include "gpu/controls.h"
#include "gpu/driver.h"
#include "ps/ps.h"

namespace {

std::atomic<long> allocations{0};

void* Counted(void* memory) {
  ++allocations;
  return memory;
}

}  // namespace

// These take the place of glibc's for all code in the process: C++, Rust and the C library itself.
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t nmemb, size_t size);
void* __libc_realloc(void* ptr, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept { return Counted(__libc_malloc(size)); }
void* calloc(size_t nmemb, size_t size) noexcept { return Counted(__libc_calloc(nmemb, size)); }
void* realloc(void* ptr, size_t size) noexcept { return Counted(__libc_realloc(ptr, size)); }
void* memalign(size_t alignment, size_t size) noexcept { return Counted(__libc_memalign(alignment, size)); }
void* aligned_alloc(size_t alignment, size_t size) noexcept { return memalign(alignment, size); }
int posix_memalign(void** memptr, size_t alignment, size_t size) noexcept {
  *memptr = memalign(alignment, size);
  return *memptr != nullptr ? 0 : ENOMEM;
}
}

namespace {

using Floats = ps::SArray<float>;
using Clock = std::chrono::steady_clock;

/// Any other `cmd` is the place of a key's value in the store.
enum Command { kStartCounting = -1, kStopCounting = -2 };

const bool is_gpu_mode = std::getenv("CONFORMANCE_GPU") != nullptr;

/// Values of this size are in a tensor from the pool.
constexpr size_t kCountInPool = 10'000;
/// Values of this size have two keys for each server, which lie apart, so their requests are permuted.
constexpr size_t kCountPermuted = 6000;
/// On a GPU the largest just fills more than one stage, since each copy is slow in an emulated host.
const size_t kCounts[] = {4, 5000, kCountPermuted, kCountInPool, is_gpu_mode ? 140'000U : 300'000U};
constexpr int kShapes = std::size(kCounts);
constexpr int kBothSides = ps::kWorkerGroup + ps::kServerGroup;
constexpr int kWarmingRounds = 20;
/// One with each kind of call and priority. An emulated host has time for no more.
constexpr int kLeastCountedRounds = 6;
/// Heartbeats come once a second.
constexpr std::chrono::milliseconds kCountedTime{2500};

long Allocations() {
  if (!is_gpu_mode) return allocations;
  static const auto count =
      reinterpret_cast<decltype(&cuda_double_count)>(dlsym(gpu::Api().library, "cuda_double_count"));
  CudaDoubleCounts counts{};
  count(&counts);
  return allocations + static_cast<long>(counts.allocations);
}

template <typename Code>
long AllocationsOf(const Code& code) {
  const long before = Allocations();
  code();
  return Allocations() - before;
}

Floats NewValues(size_t count) {
  return is_gpu_mode ? Floats(gpu::Allocate(0, count * sizeof(float))) : Floats(count);
}

float ValueAt(const Floats& vals, size_t index) {
  if (!is_gpu_mode) return vals[index];
  float value = 0;
  gpu::Download(&value, vals.segment(index, index + 1), sizeof value);
  return value;
}

/// Without this, a count of zero could mean that nothing is counted.
void CheckThatTheCounterCounts() {
  CHECK_GT(AllocationsOf([] { ps::SArray<char>(100).clear(); }), 0) << "in C++";
  // The library builds a list for this call, and the visitor adds nothing.
  const std::shared_ptr<pslite_node> node = ps::Postoffice::Get()->c_handle();
  const auto ignore = [](void* /*context*/, const pslite_link* /*link*/) {};
  CHECK_GT(AllocationsOf([&] { pslite_node_links(node.get(), ignore, nullptr); }), 0) << "in Rust";
}

/// The arrays for requests of one size to every server.
struct Shape {
  explicit Shape(size_t count)
      : keys_per_server(count == kCountPermuted ? 2 : 1),
        lens(keys_per_server * ps::NumServers(), static_cast<int>(count / keys_per_server)),
        content(count == kCountInPool ? ps::ext::NewTensor<float>(count * ps::NumServers())
                                      : Floats(count * ps::NumServers())),
        pushed(is_gpu_mode ? NewValues(content.size()) : content),
        pulled(NewValues(content.size())),
        exchanged(NewValues(content.size())),
        pulled_lens(lens.size()) {
    for (size_t index = 0; index < keys_per_server; ++index) {
      for (const ps::Range& range : ps::Postoffice::Get()->GetServerKeyRanges())
        keys.push_back(range.begin() + count + index);
    }
    if (!is_gpu_mode) return;
    const gpu::OnDevice current(0);
    GPU_CALL(cuEventCreate, &filled, gpu::kEventWithoutTiming);
  }

  /// Gives `pushed` this number throughout. On a GPU, every other pair of rounds leaves the waiting to the
  /// library.
  Floats Fill(int round) {
    std::fill(content.begin(), content.end(), static_cast<float>(round));
    if (!is_gpu_mode) return pushed;
    const gpu::OnDevice current(0);
    GPU_CALL(cuMemcpyHtoDAsync_v2, gpu::AddressOf(pushed.data()), content.data(),
             content.size() * sizeof(float), current.stream());
    GPU_CALL(cuEventRecord, filled, current.stream());
    if (round % 4 < 2) return ps::ext::ReadyAfter(pushed, filled);
    GPU_CALL(cuStreamSynchronize, current.stream());
    return pushed;
  }

  size_t keys_per_server;
  ps::SArray<ps::Key> keys;
  ps::SArray<int> lens;
  Floats content;
  Floats pushed;
  Floats pulled;
  Floats exchanged;
  ps::SArray<int> pulled_lens;
  gpu::Event filled = nullptr;
};

/// Odd rounds use callbacks. All requests of a round are in flight at once.
void RunRound(ps::KVWorker<float>& worker, std::vector<Shape>& shapes, int round) {
  std::atomic<int> callbacks{0};
  int timestamps[kShapes][3];
  for (int index = 0; index < kShapes; ++index) {
    Shape& shape = shapes[index];
    const int priority = (round + index) % 3 - 1;
    const Floats pushed = shape.Fill(round);
    const auto issue = [&](const auto& done) {
      timestamps[index][0] = worker.ZPush(shape.keys, pushed, shape.lens, index, done, priority);
      timestamps[index][1] =
          worker.ZPull(shape.keys, &shape.pulled, &shape.pulled_lens, index, done, priority);
      timestamps[index][2] =
          worker.ZPushPull(shape.keys, pushed, &shape.exchanged, nullptr, index, done, priority);
    };
    if (round % 2 == 0) {
      issue(nullptr);
    } else {
      issue([captured = shape.pushed, &callbacks] { callbacks += captured.empty() ? 0 : 1; });
    }
  }
  for (int index = 0; index < kShapes; ++index) {
    for (const int timestamp : timestamps[index]) worker.Wait(timestamp);
    CHECK_EQ(ValueAt(shapes[index].pulled, shapes[index].pulled.size() - 1), static_cast<float>(round));
    CHECK_EQ(ValueAt(shapes[index].exchanged, 0), static_cast<float>(round));
  }
  CHECK_EQ(callbacks, round % 2 * 3 * kShapes);
}

/// A thread whose first call to the library is a `Wait`, for a callback that is running.
class Newcomer {
 public:
  explicit Newcomer(ps::KVWorker<float>& worker)
      : worker_(worker), thread_([this] {
          while (timestamp_ < 0 || !is_running_) std::this_thread::sleep_for(std::chrono::milliseconds(1));
          worker_.Wait(timestamp_);
        }) {}

  void Run(const Shape& shape) {
    timestamp_ = worker_.ZPush(shape.keys, shape.pushed, shape.lens, 0, [this] {
      is_running_ = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    });
    thread_.join();
  }

 private:
  ps::KVWorker<float>& worker_;
  std::atomic<int> timestamp_{-1};
  std::atomic<bool> is_running_{false};
  std::thread thread_;
};

/// How many large messages are in the pool at once is a matter of timing, and RDMA allocates when it
/// registers more of the pool. So the pool grows to the most that a round can need.
void WarmPool(ps::SimpleApp& app) {
  void* blocks[6];
  for (void*& block : blocks) {
    CHECK_EQ(pslite_alloc(app.get_customer()->c_handle(), kCounts[kShapes - 1] * sizeof(float), &block),
             PSLITE_OK);
  }
  for (void* block : blocks) pslite_free(block);
}

void Finish() {
  const ps::ext::Statistics counts = ps::ext::GetStatistics();
  if (counts.gpu_ipc_bytes > 0) std::puts("GPU bytes went by ipc");
  if (counts.gpu_rdma_bytes > 0) std::puts("GPU bytes went by rdma");
  if (counts.gpu_staged_bytes > 0) std::puts("GPU bytes went by staging");
  ps::Finalize(0);
}

long Work() {
  ps::KVWorker<float> worker(0, 0);
  std::vector<Shape> shapes(std::begin(kCounts), std::end(kCounts));
  const auto tell_servers = [&](Command command) {
    worker.Wait(worker.ZPush(shapes[0].keys, {}, {}, command));
  };
  Newcomer newcomer(worker);
  WarmPool(worker);
  ps::Postoffice::Get()->Barrier(0, kBothSides);
  int round = 0;
  while (round < kWarmingRounds) RunRound(worker, shapes, round++);
  const long count = AllocationsOf([&] {
    tell_servers(kStartCounting);
    const Clock::time_point end = Clock::now() + kCountedTime;
    while (round < kWarmingRounds + kLeastCountedRounds || Clock::now() < end) {
      RunRound(worker, shapes, round++);
      // The library's threads fall asleep and wake again, which is a path of its own.
      if (round % 5 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    newcomer.Run(shapes[0]);
    tell_servers(kStopCounting);
  });
  Finish();
  return count;
}

long Serve() {
  ps::KVPairs<float> store[kShapes];
  long at_start = 0;
  std::promise<long> counted;
  std::future<long> count = counted.get_future();
  ps::KVServer<float> server(0);
  WarmPool(server);
  // On a GPU, server 0 has receive buffers, and the others copy what they get.
  const bool has_buffers = is_gpu_mode && ps::MyRank() == 0;
  Floats on_gpu[kShapes];
  for (int index = 0; is_gpu_mode && index < kShapes; ++index) {
    on_gpu[index] = NewValues(kCounts[index]);
    if (has_buffers) server.RegisterRecvBufferWithRank(0, {kCounts[index]}, on_gpu[index]);
  }
  server.set_request_handle(
      [&](const ps::KVMeta& meta, const ps::KVPairs<float>& request, ps::KVServer<float>*) {
        if (meta.cmd == kStartCounting) at_start = Allocations();
        if (meta.cmd == kStopCounting) counted.set_value(Allocations() - at_start);
        if (meta.cmd >= 0 && meta.push) store[meta.cmd] = request;
        if (meta.cmd >= 0 && meta.push && is_gpu_mode && !has_buffers) {
          gpu::Upload(on_gpu[meta.cmd], request.vals.data(), request.vals.size() * sizeof(float));
          store[meta.cmd].vals = on_gpu[meta.cmd];
        }
        server.Response(meta, meta.pull ? store[meta.cmd] : ps::KVPairs<float>());
      });
  ps::Postoffice::Get()->Barrier(0, kBothSides);
  // Finalize allocates, so it has to wait.
  count.wait();
  Finish();
  return count.get();
}

/// Counts from now until a line comes on standard input, and leaves at the next.
void Idle() {
  const auto await_line = [] {
    char newline = 0;
    CHECK_EQ(read(STDIN_FILENO, &newline, 1), 1);
  };
  std::fputs("counting\n", stderr);
  std::fprintf(stderr, "allocations while idle: %ld\n", AllocationsOf(await_line));
  await_line();
  ps::Finalize(0);
}

}  // namespace

int main(int argc, char** /*argv*/) {
  ps::Start(0);
  if (argc > 1) {
    Idle();
    return 0;
  }
  if (ps::IsScheduler()) {
    ps::Finalize(0);
    return 0;
  }
  for (const ps::ext::LinkInfo& link : ps::ext::Links()) {
    std::printf("linked by %s\n",
                link.transport == "shm" ? ("shm " + link.path).c_str() : link.transport.c_str());
  }
  CheckThatTheCounterCounts();
  std::printf("allocations once warm: %ld\n", ps::IsWorker() ? Work() : Serve());
}
