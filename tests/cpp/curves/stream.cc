// Usage: stream BYTES [pool|callbacks|sparse|resnet|round-trip|threads|busy|one-link|blocking THREADS]
//
// A node of a job, whose workers each print their figure. docs/performance.md describes the workloads. All
// but `pool` and `blocking` work with any ps-lite.
#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "ps/ps.h"
#include "workload.h"
#if __has_include("ps/ext.h")
#include "ps/ext.h"
#endif

namespace {

using Floats = ps::SArray<float>;
using Server = ps::KVServer<float>;

constexpr size_t kSparseRequests = 8;
constexpr size_t kSparseKeys = 10'000;
constexpr size_t kSharingThreads = 32;
constexpr size_t kPartitionFloats = 1'024'000;

Floats NewFloats(const std::string& variant, size_t count) {
#if __has_include("ps/ext.h")
  if (variant == "pool") return ps::ext::NewTensor<float>(count);
#endif
  CHECK(variant != "pool") << "this library has no pool";
  if (variant != "resnet") return Floats(count, 0);
  // A framework hands over views of memory that it owns.
  static std::list<std::vector<float>> own_memory;
  own_memory.emplace_back(count);
  return {own_memory.back().data(), count};
}

/// The lengths of ResNet-50's tensors, cut as BytePS cuts them.
std::vector<size_t> ResNet50() {
  std::vector<size_t> lengths;
  const auto tensor = [&](size_t length) {
    lengths.insert(lengths.end(), length / kPartitionFloats, kPartitionFloats);
    if (length % kPartitionFloats > 0) lengths.push_back(length % kPartitionFloats);
  };
  const auto convolution = [&](size_t inputs, size_t outputs, size_t kernel) {
    for (const size_t length : {inputs * outputs * kernel * kernel, outputs, outputs}) tensor(length);
  };
  size_t channels = 64;
  convolution(3, channels, 7);
  for (const auto& stage : {std::pair<size_t, int>{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
    const size_t width = stage.first;
    for (int block = 0; block < stage.second; ++block, channels = 4 * width) {
      convolution(channels, width, 1);
      convolution(width, width, 3);
      convolution(width, 4 * width, 1);
      if (block == 0) convolution(channels, 4 * width, 1);
    }
  }
  tensor(channels * 1000);
  tensor(1000);
  return lengths;
}

void Serve(const std::string& variant, const char* handler_threads) {
  // Each worker has a store of its own, since only one thread at a time handles a worker.
  std::vector<std::unordered_map<ps::Key, ps::KVPairs<float>>> stores(ps::NumWorkers());
  const bool blocks = variant == "blocking";
  Server server(0);
#if __has_include("ps/ext.h")
  ps::ext::SetHandlerThreads(&server, std::stoi(handler_threads));
#else
  CHECK_EQ(std::stoi(handler_threads), 1) << "this library has one handler thread";
#endif
  server.set_request_handle([&](const ps::KVMeta& meta, const ps::KVPairs<float>& request, Server* self) {
    ps::KVPairs<float>& entry = stores[ps::Postoffice::IDtoRank(meta.sender)][request.keys[0]];
    if (blocks) std::this_thread::sleep_for(std::chrono::microseconds(200));
    if (!meta.push) return self->Response(meta, entry);
    if (entry.keys.empty()) {
      entry.keys.CopyFrom(request.keys);
      entry.vals = NewFloats(variant, request.vals.size());
    }
    Add(entry.vals.data(), request.vals.data(), entry.vals.size());
    self->Response(meta);
  });
  ps::Postoffice::Get()->Barrier(0, ps::kWorkerGroup + ps::kServerGroup);
  ps::Finalize(0);
}

struct Tensor {
  ps::SArray<ps::Key> keys;
  Floats pushed, pulled;
  int pushes = 0;
  int request = 0;
};

class Worker {
 public:
  /// A tensor with several keys has some on every server.
  Worker(const std::string& variant, const std::vector<size_t>& lengths, size_t keys)
      : tensors_(lengths.size()) {
    const std::vector<ps::Range>& ranges = ps::Postoffice::Get()->GetServerKeyRanges();
    for (size_t index = 0; index < tensors_.size(); ++index) {
      Tensor& tensor = tensors_[index];
      const bool is_spread = keys == 1 && variant != "one-link";
      const ps::Key first = is_spread ? ranges[index % ranges.size()].begin() : 0;
      for (size_t key = 0; key < keys; ++key)
        tensor.keys.push_back(first + ps::kMaxKey / (keys + 1) * key + index);
      tensor.pushed = NewFloats(variant, lengths[index]);
      tensor.pulled = NewFloats(variant, lengths[index]);
      for (size_t at = 0; at < lengths[index]; ++at)
        tensor.pushed[at] = static_cast<float>(1 + (index + at) % 3);
      bytes_ += lengths[index] * sizeof(float);
    }
    ps::Postoffice::Get()->Barrier(0, ps::kWorkerGroup + ps::kServerGroup);
  }

  void StreamByWaits() {
    MeasureGoodput(bytes_, [&] {
      for (Tensor& tensor : tensors_) tensor.request = Push(tensor);
      for (Tensor& tensor : tensors_) {
        worker_.Wait(tensor.request);
        tensor.request = worker_.ZPull(tensor.keys, &tensor.pulled);
      }
      for (const Tensor& tensor : tensors_) worker_.Wait(tensor.request);
    });
  }

  /// As in MXNet and BytePS, no thread enters `Wait`.
  void StreamByCallbacks() {
    MeasureGoodput(bytes_, [&] {
      unpulled_ = tensors_.size();
      for (Tensor& tensor : tensors_) {
        Push(tensor, [this, &tensor] {
          worker_.ZPull(tensor.keys, &tensor.pulled, nullptr, 0, [this] { NotePulled(); });
        });
      }
      std::unique_lock<std::mutex> lock(mutex_);
      all_pulled_.wait(lock, [this] { return unpulled_ == 0; });
    });
  }

  void TimeRoundTrips() {
    MeasureRoundTrip([&] { worker_.Wait(Push(tensors_[0])); });
    PullAll();
  }

  /// Prints the requests a second of one thread for each tensor, beside threads that only compute.
  void Contend(size_t computing_threads) {
    std::atomic<bool> is_over{false};
    std::vector<std::thread> threads;
    threads.reserve(computing_threads + tensors_.size());
    while (threads.size() < computing_threads) {
      threads.emplace_back([&] {
        while (!is_over) continue;
      });
    }
    const auto start = Clock::now();
    for (Tensor& tensor : tensors_) {
      threads.emplace_back([&] {
        while (!is_over) worker_.Wait(Push(tensor));
      });
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(kMeasuredSeconds));
    is_over = true;
    for (std::thread& thread : threads) thread.join();
    double pushes = 0;
    for (const Tensor& tensor : tensors_) pushes += tensor.pushes;
    std::printf("%.0f\n", pushes / SecondsSince(start));
    PullAll();
  }

  void CheckSums() const {
    for (const Tensor& tensor : tensors_) {
      for (size_t at = 0; at < tensor.pushed.size(); ++at)
        CHECK_EQ(tensor.pulled[at], static_cast<float>(tensor.pushes) * tensor.pushed[at]);
    }
  }

 private:
  int Push(Tensor& tensor, const ps::KVWorker<float>::Callback& callback = nullptr) {
    ++tensor.pushes;
    return worker_.ZPush(tensor.keys, tensor.pushed, {}, 0, callback);
  }

  void PullAll() {
    for (Tensor& tensor : tensors_) worker_.Wait(worker_.ZPull(tensor.keys, &tensor.pulled));
  }

  void NotePulled() {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (--unpulled_ == 0) all_pulled_.notify_one();
  }

  std::vector<Tensor> tensors_;
  size_t bytes_ = 0;
  std::mutex mutex_;
  std::condition_variable all_pulled_;
  size_t unpulled_ = 0;
  ps::KVWorker<float> worker_{0, 0};
};

std::vector<size_t> LengthsOf(const Workload& workload, const std::string& variant) {
  using Lengths = std::vector<size_t>;
  if (variant == "resnet") return ResNet50();
  if (variant == "sparse") return Lengths(kSparseRequests, kSparseKeys * workload.floats);
  if (variant == "threads") return Lengths(kSharingThreads, workload.floats);
  const bool has_one = variant == "round-trip" || variant == "busy" || variant == "blocking";
  return Lengths(has_one ? 1 : workload.tensors, workload.floats);
}

void Work(const Workload& workload, const std::string& variant) {
  Worker worker(variant, LengthsOf(workload, variant), variant == "sparse" ? kSparseKeys : 1);
  if (variant == "callbacks" || variant == "resnet") {
    worker.StreamByCallbacks();
  } else if (variant == "one-link") {
    if (ps::MyRank() == 0) worker.StreamByWaits();
  } else if (variant == "round-trip") {
    worker.TimeRoundTrips();
  } else if (variant == "threads" || variant == "busy" || variant == "blocking") {
    worker.Contend(variant == "busy" ? 2 * std::thread::hardware_concurrency() : 0);
  } else {
    CHECK(variant.empty() || variant == "pool" || variant == "sparse") << "there is no workload " << variant;
    worker.StreamByWaits();
  }
  worker.CheckSums();
  ps::Finalize(0);
}

}  // namespace

int main(int argc, char** argv) {
  CHECK_GE(argc, 2) << "usage: stream BYTES "
                       "[pool|callbacks|sparse|resnet|round-trip|threads|busy|one-link|blocking THREADS]";
  const std::string variant = argc > 2 ? argv[2] : "";
  ps::Start(0);
  if (ps::IsScheduler()) {
    ps::Finalize(0);
  } else if (ps::IsServer()) {
    Serve(variant, argc > 3 ? argv[3] : "1");
  } else {
    Work(Workload(argv[1]), variant);
  }
}
