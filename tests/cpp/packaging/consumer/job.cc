// A whole ps-lite program, built the ways that users build theirs. The worker prints the sums that it pulls.
#include <ps/ps.h>

int main() {
  ps::Start(0);
  if (ps::IsServer()) {
    auto* server = new ps::KVServer<float>(0);
    server->set_request_handle(ps::KVServerDefaultHandle<float>());
    ps::RegisterExitCallback([server] { delete server; });
  }
  if (ps::IsWorker()) {
    ps::KVWorker<float> worker(0, 0);
    const std::vector<ps::Key> keys = {1, 5};
    worker.Wait(worker.Push(keys, {1, 2}));
    worker.Wait(worker.Push(keys, {10, 20}));
    std::vector<float> sums;
    worker.Wait(worker.Pull(keys, &sums));
    std::cout << sums.at(0) << ' ' << sums.at(1) << '\n';
  }
  ps::Finalize(0);
}
