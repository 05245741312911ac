// The helper headers, against plain loops.
#include <map>
#include <random>
#include <thread>

#include "expect.h"
#include "ps/internal/parallel_kv_match.h"
#include "ps/internal/parallel_sort.h"
#include "ps/internal/threadsafe_queue.h"

using ps::SArray;

namespace {

// Around the sizes at which another thread joins in.
const size_t kSizes[] = {0, 1, 100, 32767, 32768, 50000, 120001};

void EachOperationAssigns() {
  const int expected[] = {6, 18, 6, 72, 2, 4, 14, 10};
  for (int op = ps::ASSIGN; op <= ps::XOR; ++op) {
    int integer = 12;
    ps::AssignFuncInt(6, static_cast<ps::AssignOp>(op), &integer);
    EXPECT(integer == expected[op]);
  }
  float real = 3;
  ps::AssignFunc(2.0F, ps::DIVIDE, &real);
  EXPECT(real == 1.5F);
  EXPECT(Throws("AssignFuncInt", [&] { ps::AssignFunc(2.0F, ps::XOR, &real); }));
}

void SortingAgreesWithStd() {
  std::minstd_rand random(1);
  for (const size_t size : kSizes) {
    for (const int threads : {1, 2, 3, 5, 7}) {
      std::vector<unsigned long> expected(size);
      std::generate(expected.begin(), expected.end(), std::ref(random));
      SArray<unsigned long> sorted(expected);
      std::sort(expected.begin(), expected.end());
      ps::ParallelSort(&sorted, threads, [](unsigned long one, unsigned long other) { return one > other; });
      EXPECT(std::equal(expected.rbegin(), expected.rend(), sorted.begin()));
    }
  }
  SArray<int> few = {3, 1, 2};
  ps::ParallelSort(&few);
  EXPECT(few[0] == 1 && few[2] == 3);
  EXPECT(Throws("threads is 0", [&] { ps::ParallelSort(&few, 0); }));
}

void MatchingAddsWhereKeysMeet() {
  for (const size_t size : kSizes) {
    SArray<ps::Key> evens(size);
    SArray<ps::Key> triples(size);
    SArray<float> source(2 * size);
    for (size_t index = 0; index < size; ++index) {
      evens[index] = 2 * index;
      triples[index] = 3 * index;
      source[2 * index] = static_cast<float>(index);
      source[2 * index + 1] = -1;
    }
    std::vector<float> sums(2 * size, 1);
    const size_t matched = ps::ParallelOrderedMatch(evens, source, triples, &sums, 2, ps::PLUS, 3);
    EXPECT(matched == 2 * ((size + 2) / 3));
    for (size_t index = 0; index < size; ++index) {
      const size_t half = triples[index] / 2;
      const bool meets = index % 2 == 0 && half < size;
      EXPECT(sums[2 * index] == (meets ? half + 1 : 1) && sums[2 * index + 1] == (meets ? 0 : 1));
    }
  }
  SArray<int> grown;
  const SArray<int> keys = {1, 2};
  EXPECT(ps::ParallelOrderedMatch(SArray<int>{2}, SArray<int>{9}, keys, &grown, 1, ps::OR) == 1);
  EXPECT(grown.size() == 2 && grown[0] == 0 && grown[1] == 9);
  EXPECT(Throws("2 keys", [&] { ps::ParallelOrderedMatch(keys, SArray<int>{9}, keys, &grown); }));
}

void TheQueueKeepsOrderBetweenThreads() {
  ps::ThreadsafeQueue<std::unique_ptr<int>> queue;
  std::thread producer([&] {
    for (int number = 0; number <= 10000; ++number) queue.Push(std::unique_ptr<int>(new int(number)));
  });
  for (int number = 0; number < 10000; ++number) {
    std::unique_ptr<int> item;
    queue.WaitAndPop(&item);
    EXPECT(*item == number);
  }
  producer.join();
  EXPECT(queue.Size() == 1);
}

}  // namespace

int main() {
  EachOperationAssigns();
  SortingAgreesWithStd();
  MatchingAddsWhereKeysMeet();
  TheQueueKeepsOrderBetweenThreads();
}
