// Usage: mpirun -n 2 mpi BYTES [round-trip]
//
// The work of stream.cc on MPI. Rank 0 pushes and pulls, and rank 1 sums. Both know each size and the order
// of the requests in advance, and there are no keys, threads or priorities.
#define OMPI_SKIP_MPICXX 1
#include <mpi.h>

#include <vector>

#include "workload.h"

namespace {

using Floats = std::vector<float>;

enum Rank { kWorker, kServer };
enum Tag { kPush, kAcknowledgement, kPull, kSum, kEnd };

void Signal(Rank to, Tag tag) { MPI_Send(nullptr, 0, MPI_FLOAT, to, tag, MPI_COMM_WORLD); }

void AwaitSignal(Rank from, Tag tag) {
  MPI_Recv(nullptr, 0, MPI_FLOAT, from, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int CountOf(const Floats& floats) { return static_cast<int>(floats.size()); }

/// Returns false if the worker has ended instead of pushing.
bool ServePush(Floats* landing, Floats* sum) {
  MPI_Status status;
  MPI_Recv(landing->data(), CountOf(*landing), MPI_FLOAT, kWorker, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
  if (status.MPI_TAG == kEnd) return false;
  Add(sum->data(), landing->data(), sum->size());
  Signal(kWorker, kAcknowledgement);
  return true;
}

void ServeRounds(const Workload& workload) {
  std::vector<Floats> store(workload.tensors, Floats(workload.floats));
  std::vector<MPI_Request> replies(store.size());
  for (Floats landing(workload.floats);;
       MPI_Waitall(static_cast<int>(replies.size()), replies.data(), MPI_STATUSES_IGNORE)) {
    for (Floats& sum : store) {
      if (!ServePush(&landing, &sum)) return;
    }
    for (size_t index = 0; index < store.size(); ++index) {
      AwaitSignal(kWorker, kPull);
      MPI_Isend(store[index].data(), CountOf(landing), MPI_FLOAT, kWorker, kSum, MPI_COMM_WORLD,
                &replies[index]);
    }
  }
}

/// Returns whether the sums are right.
bool WorkInRounds(const Workload& workload) {
  const std::vector<Floats> pushed(workload.tensors, Floats(workload.floats, 1));
  std::vector<Floats> pulled(pushed);
  std::vector<MPI_Request> requests(2 * pushed.size());
  const int count = CountOf(pushed[0]);
  float rounds = 0;
  workload.Measure([&] {
    MPI_Request* next = requests.data();
    for (const Floats& tensor : pushed)
      MPI_Isend(tensor.data(), count, MPI_FLOAT, kServer, kPush, MPI_COMM_WORLD, next++);
    for (Floats& tensor : pulled) {
      AwaitSignal(kServer, kAcknowledgement);
      MPI_Irecv(tensor.data(), count, MPI_FLOAT, kServer, kSum, MPI_COMM_WORLD, next++);
      Signal(kServer, kPull);
    }
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    ++rounds;
  });
  return pulled == std::vector<Floats>(pushed.size(), Floats(workload.floats, rounds));
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  if (argc < 2) return std::fputs("usage: mpirun -n 2 mpi BYTES [round-trip]\n", stderr), 2;
  const Workload workload(argv[1]);
  const bool is_round_trip = argc > 2;
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  Floats tensor(workload.floats), sum(tensor);
  bool is_right = true;
  if (rank == kServer && is_round_trip) {
    while (ServePush(&tensor, &sum)) continue;
  } else if (rank == kServer) {
    ServeRounds(workload);
  } else if (is_round_trip) {
    MeasureRoundTrip([&] {
      MPI_Send(tensor.data(), CountOf(tensor), MPI_FLOAT, kServer, kPush, MPI_COMM_WORLD);
      AwaitSignal(kServer, kAcknowledgement);
    });
  } else {
    is_right = WorkInRounds(workload);
  }
  if (rank == kWorker) Signal(kServer, kEnd);
  MPI_Finalize();
  if (!is_right) return std::fputs("a pull is not the sum of the pushes\n", stderr), 1;
}
