// The worker and the server of the cases. With `CONFORMANCE_GPU` set, they give the library a twin in GPU
// memory for each array of values, and copy results back. So a case can be written for the host alone.
#ifndef TESTS_CONFORMANCE_GPU_MODE_H_
#define TESTS_CONFORMANCE_GPU_MODE_H_

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "case.h"
#include "gpu_data.h"

// Compiled once, in gpu_mode.cc, and not for every file of cases.
extern template class ps::KVWorker<char>;
extern template class ps::KVServer<char>;

namespace conformance {

using Meta = ps::KVMeta;

bool IsGpuMode();

/// Tells the test what the library has counted on each node that has had twins, also once that has ended.
class GpuReport {
 public:
  void Note(ps::Postoffice* office);

  void SayCounts();

  /// Never destroyed, like the apps of some cases.
  static GpuReport& Get();

 private:
  std::mutex mutex_;
  std::set<std::shared_ptr<pslite_node>> nodes_;
};

/// The array itself, or in GPU mode a twin that keeps it alive.
Bytes Twin(const Bytes& bytes, ps::Postoffice* office = ps::Postoffice::Get());

/// An empty output, which grows. One on a GPU cannot, so in GPU mode it has the size of the reply.
inline Bytes OutputFor(size_t size) { return Bytes(IsGpuMode() ? size : 0); }

class Worker : public ps::KVWorker<char> {
  using Base = ps::KVWorker<char>;

 public:
  using Base::Base;

  ~Worker() override;

  template <typename Done = Callback>
  int ZPush(const Keys& keys, const Bytes& vals, const Lens& lens = {}, int cmd = 0, Done&& done = nullptr,
            int priority = 0) {
    return Base::ZPush(keys, Twin(vals, postoffice_), lens, cmd, std::forward<Done>(done), priority);
  }

  template <typename Done = Callback>
  int ZPull(const Keys& keys, Bytes* vals, Lens* lens = nullptr, int cmd = 0, Done&& done = nullptr,
            int priority = 0) {
    if (!NeedsTwin(vals)) return Base::ZPull(keys, vals, lens, cmd, std::forward<Done>(done), priority);
    return WithOutput(*vals, std::forward<Done>(done), [&](Bytes* twin, const Callback& callback) {
      return Base::ZPull(keys, twin, lens, cmd, callback, priority);
    });
  }

  template <typename Done = Callback>
  int ZPushPull(const Keys& keys, const Bytes& vals, Bytes* outs, Lens* lens = nullptr, int cmd = 0,
                Done&& done = nullptr, int priority = 0) {
    if (!NeedsTwin(outs)) {
      return Base::ZPushPull(keys, Twin(vals, postoffice_), outs, lens, cmd, std::forward<Done>(done),
                             priority);
    }
    return WithOutput(*outs, std::forward<Done>(done), [&](Bytes* twin, const Callback& callback) {
      const bool is_in_place = vals.data() == outs->data() && vals.size() == outs->size();
      return Base::ZPushPull(keys, is_in_place ? *twin : Twin(vals, postoffice_), twin, lens, cmd, callback,
                             priority);
    });
  }

  void Wait(int timestamp) override;

 private:
  struct Output {
    static constexpr size_t kGuard = 8;

    void CopyBack() const {
      ExpectNoCopyToUse(guarded);
      const Bytes content = OnHost(guarded);
      EXPECT_SAME(content.segment(host.size(), content.size()), Bytes(kGuard, 'g'));
      Overwrite(host, content.segment(0, host.size()));
    }

    Bytes host;
    Bytes guarded;
    Bytes twin;
  };

  static bool NeedsTwin(const Bytes* output);

  /// A request gets no callback that it would not have had, since that changes how it ends.
  int WithOutput(const Bytes& host, const Callback& done,
                 const std::function<int(Bytes*, const Callback&)>& submit);

  std::mutex mutex_;
  std::map<int, std::shared_ptr<Output>> awaited_;
};

class Server : public ps::KVServer<char> {
  using Base = ps::KVServer<char>;

 public:
  using Base::Base;
  using ReqHandle = std::function<void(const Meta&, const Pairs&, Server*)>;

  ~Server() override;

  void set_request_handle(const ReqHandle& handle);

  void Response(const Meta& meta, const Pairs& reply = {});

  void RegisterRecvBufferWithRank(int rank, const Keys& keys, const Bytes& vals, const Lens& lens = {});

  void RegisterRecvBuffer(int id, const Keys& keys, const Bytes& vals, const Lens& lens = {});

 private:
  Bytes BufferFor(const Bytes& host);

  /// For the start of a receive buffer, as much of its twin, and the other way round. Otherwise the same.
  Bytes CounterpartOf(const Bytes& bytes);

  std::mutex mutex_;
  std::map<const char*, Bytes> counterparts_;
};

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_GPU_MODE_H_
