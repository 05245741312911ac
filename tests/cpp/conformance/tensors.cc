// Tensors from the library's pool.
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"

namespace conformance {
namespace {

Bytes TensorHolding(const Bytes& content) {
  Bytes tensor = ps::ext::NewTensor<char>(content.size());
  EXPECT_SAME(tensor, Bytes(content.size()));
  std::copy(content.begin(), content.end(), tensor.begin());
  return tensor;
}

void EchoFromATensor(const Meta& meta, const Pairs& request, Server* server) {
  server->Response(meta, PairsOf(request.keys, TensorHolding(request.vals)));
}

CASE(tensors_from_the_pool_go_there_and_back) {
  RunNode(EchoFromATensor, [](Worker& worker) {
    const Keys keys = KeyOnEachServer();
    for (const int size : {kSmall, kMedium, kLarge, kLarge}) {
      const Bytes expected = Pattern(size * keys.size(), size);
      Bytes tensor = TensorHolding(expected);
      const ps::ext::Statistics before = ps::ext::GetStatistics();
      worker.Wait(worker.ZPushPull(keys, tensor, &tensor));
      EXPECT_SAME(tensor, expected);
      const ps::ext::Statistics after = ps::ext::GetStatistics();
      if (size != kLarge) continue;
      Say("shared " + std::to_string((after.tensor_copied_bytes - before.tensor_copied_bytes) / size) +
          ", staged " + std::to_string((after.rdma_staged_bytes - before.rdma_staged_bytes) / size));
    }

    Bytes inherited = TensorHolding(Pattern(kLarge, 1));
    const pid_t child = fork();
    if (child == 0) {
      inherited.clear();
      _exit(0);
    }
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    EXPECT_SAME(inherited, Pattern(kLarge, 1));
    EXPECT_ERROR(kMisuse, "tensor", ps::ext::NewTensor<double>(SIZE_MAX / 4));
  });
}

}  // namespace
}  // namespace conformance
