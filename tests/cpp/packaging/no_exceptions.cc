// Built with -fno-exceptions. The worker's push is rejected.
#include <ps/ps.h>

int main() {
  ps::Start(0);
  if (ps::IsServer()) {
    (new ps::KVServer<float>(0))
        ->set_request_handle(
            [](const ps::KVMeta& request, const ps::KVPairs<float>& /*pairs*/, ps::KVServer<float>* server) {
              ps::ext::Reject(server, request, "not today");
            });
  }
  if (ps::IsWorker()) {
    ps::KVWorker<float> worker(0, 0);
    worker.Wait(worker.Push({1}, {1}));
  }
  ps::Finalize(0);
}
