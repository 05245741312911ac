// Each worker adds its rank plus one to a key, and prints the total. docs/tutorial.md explains it. Run it
// with
//
//   make all examples && build/pslite launch -s 1 -w 3 -- build/examples/first_job
#include <ps/ps.h>

#include <cstdlib>
#include <iostream>
#include <vector>

void Serve() {
  ps::KVServer<float> server(0);
  server.set_request_handle(ps::KVServerDefaultHandle<float>());
  ps::Finalize(0);  // Serves until every worker has finalized.
}

void Work() {
  ps::KVWorker<float> worker(0, 0);
  const std::vector<ps::Key> keys = {7};
  const std::vector<float> share = {static_cast<float>(ps::MyRank() + 1)};
  worker.Wait(worker.Push(keys, share));

  ps::Postoffice::Get()->Barrier(0, ps::kWorkerGroup);  // Until every worker has pushed.

  std::vector<float> total;
  worker.Wait(worker.Pull(keys, &total));
  std::cout << "total " << total[0] << '\n';
  ps::Finalize(0);
}

int main() {
  try {
    ps::Start(0);
    if (ps::IsServer()) Serve();
    if (ps::IsWorker()) Work();
    if (ps::IsScheduler()) ps::Finalize(0);
  } catch (const std::exception& error) {
    std::cerr << "first_job: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
