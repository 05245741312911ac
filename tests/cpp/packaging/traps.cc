// What MXNet and BytePS rely on without saying so. Linked with dialects.cc, and run without a job.
// No standard header but <map> is included, since those programs leave out many.
#include <map>

#include "ps/ps.h"

const int* NodeEmptyElsewhere();
ps::Environment* EnvironmentElsewhere();

struct NeedsTransitiveIncludes {
  std::array<int, 1> array;
  std::atomic<int> atomic;
  std::condition_variable condition;
  std::FILE* file;
  std::div_t quotient;
  std::tm time;
  std::ofstream stream;
  std::function<void()> function;
  std::mutex mutex;
  std::queue<std::shared_ptr<std::string>> queue;
  std::stringstream text;
  std::runtime_error error;
  std::thread thread;
  std::unordered_map<int, std::pair<int, int>> map;
  std::unordered_set<int> set;
  std::vector<imaxdiv_t> vector;
  decltype(&std::cout) out;
};

static_assert(std::is_same<ps::Key, uint64_t>::value, "");
static_assert(ps::kScheduler == 1 && ps::kServerGroup == 2 && ps::kWorkerGroup == 4, "");
static_assert(ps::Node::SERVER == 0 && ps::Node::WORKER == 1 && ps::Node::SCHEDULER == 2 &&
                  ps::Node::JOINT == 3,
              "");

int main() {
  ps::SArray<char> vals(4, 'a');
  ps::SArray<int> lens;
  lens = {vals.size()};
  CHECK(lens.size() == 1 && lens[0] == 4);

  const ps::SArray<char> in_flight = vals;
  *in_flight.data() = 'b';
  in_flight.segment(1, 3).CopyFrom("cd", 2);
  vals.clear();
  vals.push_back('x');
  CHECK_EQ(memcmp(in_flight.data(), "bcda", 4), 0);

#ifndef CHECKS_PRINT_OPERANDS
  const std::map<int, int> map = {{1, 1}};
  CHECK_NE(map.find(1), map.end());
#endif

  ps::Environment::Init({{"SWITCH", "0"}});
  CHECK(ps::GetEnv("SWITCH", false));
  CHECK(EnvironmentElsewhere() == ps::Environment::Get());

  CHECK(NodeEmptyElsewhere() == &ps::Node::kEmpty);
  CHECK_EQ(std::min(ps::Meta::kEmpty, ps::Node::kEmpty), std::numeric_limits<int>::max());

  // Before any start, as on every `import mxnet`.
  CHECK(ps::Postoffice::Get() != nullptr);
  assert(lens.back() == 4);
  std::cout << "traps passed\n";
}
