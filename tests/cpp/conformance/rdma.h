// The steps that the cases about RDMA share.
#ifndef TESTS_CONFORMANCE_RDMA_H_
#define TESTS_CONFORMANCE_RDMA_H_

#include "job.h"

namespace conformance {

constexpr int kMebibyte = 1 << 20;

inline void Pin(const Bytes& bytes) {
  ps::Postoffice::Get()->van()->PinMemory(bytes.data(), bytes.size(), false);
}

inline void Fill(Bytes& bytes, uint64_t seed) {
  std::memcpy(bytes.data(), Pattern(bytes.size(), seed).data(), bytes.size());
}

inline void ExpectRoundTrip(Worker& worker, Bytes& pushed, Bytes& pulled, uint64_t seed) {
  Fill(pushed, seed);
  worker.Wait(worker.ZPush(Keys{KeyOf(0)}, pushed));
  worker.Wait(worker.ZPull(Keys{KeyOf(0)}, &pulled));
  EXPECT_SAME(pulled, Pattern(pushed.size(), seed));
}

/// A handle that replies with the very array that it has last received.
inline Server::ReqHandle Mirror() {
  return [latest = Bytes()](const Meta& meta, const Pairs& request, Server* server) mutable {
    if (meta.push) latest = request.vals;
    server->Response(meta, meta.push ? Pairs() : PairsOf(request.keys, latest));
  };
}

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_RDMA_H_
