// A worker that pushes to a table as fast as it can, and prints its pushes a second for each size of batch.
// tests/measure/replicas.sh runs it. Usage: pushes THREADS
#include <atomic>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "ps/ps.h"
#include "ps/table.h"

namespace {

using Clock = std::chrono::steady_clock;

const size_t kDim = 32;
const int64_t kRows = 200000;
const size_t kBatches = 16;

double PushesASecond(const ps::ext::Table& table, size_t size, int threads, Clock::duration time) {
  std::mt19937_64 random(size);
  std::vector<std::vector<int64_t>> batches(kBatches, std::vector<int64_t>(size));
  for (auto& ids : batches) {
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % kRows);
  }
  const std::vector<float> gradients(size * kDim, 0.5F);
  std::atomic<size_t> pushes(0);
  const Clock::time_point start = Clock::now();
  std::vector<std::thread> all;
  all.reserve(static_cast<size_t>(threads));
  for (int thread = 0; thread < threads; ++thread) {
    all.emplace_back([&] {
      while (Clock::now() - start < time) table.Push(batches[pushes++ % kBatches], gradients);
    });
  }
  for (std::thread& thread : all) thread.join();
  return static_cast<double>(pushes) / std::chrono::duration<double>(Clock::now() - start).count();
}

void Work(int threads) {
  const ps::ext::Tables tables;
  const ps::ext::Table table =
      tables.Open("items", pslite_table_spec_of(kDim, PSLITE_OPTIMIZER_ADAGRAD, 0.1));
  for (const size_t size : {size_t{256}, size_t{26624}}) {
    PushesASecond(table, size, threads, std::chrono::milliseconds(200));
    std::cout << PushesASecond(table, size, threads, std::chrono::milliseconds(800)) << ' ';
  }
  if (table.CountRows() < kRows / 2) throw std::runtime_error("the pushes have made too few rows");
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    ps::StartAsync(0);
    Work(argc > 1 ? std::stoi(argv[1]) : 1);
    ps::Finalize(0);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "pushes: " << error.what() << '\n';
    return 1;
  }
}
