#include "gpu_mode.h"

#include <cstdlib>

template class ps::KVWorker<char>;
template class ps::KVServer<char>;

namespace conformance {

/// Registered before `main`, so that it runs after the library has sent what was queued.
const int kReportsAtExit = std::atexit([] { GpuReport::Get().SayCounts(); });

bool IsGpuMode() {
  static const bool is_set = std::getenv("CONFORMANCE_GPU") != nullptr;
  return is_set;
}

Bytes Twin(const Bytes& bytes, ps::Postoffice* office) {
  if (!IsGpuMode() || bytes.empty() || IsOnGpu(bytes)) return bytes;
  GpuReport::Get().Note(office);
  Bytes twin = CachingAllocator::Allocate(bytes.size(), bytes);
  Overwrite(twin, bytes);
  return twin;
}

void GpuReport::Note(ps::Postoffice* office) {
  const std::shared_ptr<pslite_node> node = office->c_handle();
  const std::lock_guard<std::mutex> lock(mutex_);
  nodes_.insert(node);
}

void GpuReport::SayCounts() {
  const std::lock_guard<std::mutex> lock(mutex_);
  for (const std::shared_ptr<pslite_node>& node : nodes_) {
    ps::ext::Statistics counts{};
    EXPECT_EQ(pslite_node_statistics(node.get(), &counts), PSLITE_OK);
    if (counts.gpu_ipc_bytes > 0) Say("GPU bytes went by ipc");
    if (counts.gpu_rdma_bytes > 0) Say("GPU bytes went by rdma");
    if (counts.gpu_staged_bytes > 0) Say("GPU bytes went by staging");
  }
  // A node that has ended keeps its RDMA memory for as long as its handle is kept.
  for (auto node = nodes_.begin(); node != nodes_.end();) {
    node = node->use_count() == 1 ? nodes_.erase(node) : std::next(node);
  }
}

GpuReport& GpuReport::Get() {
  static auto& report = *new GpuReport;
  return report;
}

Worker::~Worker() {
  Close();
  GpuReport::Get().SayCounts();
}

void Worker::Wait(int timestamp) {
  if (!IsGpuMode()) return Base::Wait(timestamp);
  std::unique_lock<std::mutex> lock(mutex_);
  const auto awaited = awaited_.extract(timestamp);
  lock.unlock();
  try {
    Base::Wait(timestamp);
  } catch (const ps::ext::Error&) {
    if (awaited) awaited.mapped()->CopyBack();
    throw;
  }
  if (awaited) awaited.mapped()->CopyBack();
}

bool Worker::NeedsTwin(const Bytes* output) {
  return IsGpuMode() && output != nullptr && !output->empty() && !IsOnGpu(*output);
}

int Worker::WithOutput(const Bytes& host, const Callback& done,
                       const std::function<int(Bytes*, const Callback&)>& submit) {
  const Bytes guarded = Twin(Concatenated({host, Bytes(Output::kGuard, 'g')}), postoffice_);
  const auto output = std::make_shared<Output>(Output{host, guarded, guarded.segment(0, host.size())});
  if (done) {
    return submit(&output->twin, [output, done] {
      output->CopyBack();
      done();
    });
  }
  const int timestamp = submit(&output->twin, nullptr);
  const std::lock_guard<std::mutex> lock(mutex_);
  awaited_[timestamp] = output;
  return timestamp;
}

Server::~Server() {
  Close();
  GpuReport::Get().SayCounts();
}

void Server::set_request_handle(const ReqHandle& handle) {
  if (!handle) return Base::set_request_handle(nullptr);
  Base::set_request_handle([this, handle](const Meta& meta, const Pairs& request, Base*) {
    if (!IsGpuMode() || !IsOnGpu(request.vals)) return handle(meta, request, this);
    ExpectNoCopyToUse(request.vals);
    Pairs shown = request;
    shown.vals = CounterpartOf(request.vals);
    gpu::Download(shown.vals.data(), request.vals, request.vals.size());
    handle(meta, shown, this);
  });
}

void Server::Response(const Meta& meta, const Pairs& reply) {
  if (!IsGpuMode()) return Base::Response(meta, reply);
  Base::Response(meta, PairsOf(reply.keys, Twin(CounterpartOf(reply.vals), postoffice_), reply.lens));
}

void Server::RegisterRecvBufferWithRank(int rank, const Keys& keys, const Bytes& vals, const Lens& lens) {
  Base::RegisterRecvBufferWithRank(rank, keys, BufferFor(vals), lens);
}

void Server::RegisterRecvBuffer(int id, const Keys& keys, const Bytes& vals, const Lens& lens) {
  Base::RegisterRecvBuffer(id, keys, BufferFor(vals), lens);
}

Bytes Server::BufferFor(const Bytes& host) {
  if (!IsGpuMode()) return host;
  Bytes twin = Twin(host, postoffice_);
  const std::lock_guard<std::mutex> lock(mutex_);
  counterparts_.emplace(host.data(), twin);
  counterparts_.emplace(twin.data(), host);
  return twin;
}

Bytes Server::CounterpartOf(const Bytes& bytes) {
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto found = counterparts_.find(bytes.data());
  return found != counterparts_.end() ? found->second.segment(0, bytes.size()) : bytes;
}

}  // namespace conformance
