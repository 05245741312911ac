// A table of rows that is spread over the servers, with a second app and a command beside it.
// docs/tutorial.md explains it. Run it with
//
//   make all examples && build/pslite launch -s 2 -w 1 -- build/examples/embedding
#include <ps/ps.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

enum App { kRowsApp, kVisitsApp };
enum Command { kCountRows };

constexpr size_t kWidth = 3;
constexpr float kLearningRate = 0.5F;

ps::Key KeyOf(uint64_t id) {
  const std::vector<ps::Range>& ranges = ps::Postoffice::Get()->GetServerKeyRanges();
  return ranges[id % ranges.size()].begin() + id / ranges.size();
}

// One server's part of the table. Its handlers never overlap, so it needs no lock.
class Table {
 public:
  void Handle(const ps::KVMeta& request, const ps::KVPairs<float>& pairs, ps::KVServer<float>* server) {
    if (request.push && pairs.vals.size() != kWidth * pairs.keys.size()) {
      return ps::ext::Reject(server, request, "a row has " + std::to_string(kWidth) + " values");
    }
    ps::KVPairs<float> reply;
    if (request.pull) reply.keys = pairs.keys;
    for (size_t index = 0; index < pairs.keys.size(); ++index) {
      std::array<float, kWidth>& row = rows_[pairs.keys[index]];
      for (size_t column = 0; column < kWidth; ++column) {
        if (request.push) row[column] -= kLearningRate * pairs.vals[index * kWidth + column];
        if (request.pull) reply.vals.push_back(row[column]);
      }
    }
    server->Response(request, reply);
  }

  void Answer(const ps::SimpleData& command, ps::SimpleApp* app) const {
    if (command.head != kCountRows) return ps::ext::Reject(app, command, "there is no such command");
    app->Response(command, std::to_string(rows_.size()));
  }

 private:
  std::unordered_map<ps::Key, std::array<float, kWidth>> rows_;
};

void Serve() {
  using namespace std::placeholders;
  Table table;
  ps::KVServer<float> rows(kRowsApp);
  static_cast<ps::SimpleApp&>(rows).set_request_handle(std::bind(&Table::Answer, &table, _1, _2));
  rows.set_request_handle(std::bind(&Table::Handle, &table, _1, _2, _3));

  ps::KVServer<int> visits(kVisitsApp);
  visits.set_request_handle(ps::KVServerDefaultHandle<int>());
  ps::Finalize(0);
}

void UpdateRows(ps::KVWorker<float>& rows) {
  const std::vector<ps::Key> keys = {KeyOf(10), KeyOf(11)};
  const std::vector<float> gradients = {2, 4, 6, -2, -4, -6};
  rows.Wait(rows.Push(keys, gradients));

  std::vector<float> values;
  rows.Wait(rows.Pull({KeyOf(11), KeyOf(12)}, &values));
  std::cout << "rows 11 and 12:";
  for (const float value : values) std::cout << ' ' << value;
  std::cout << '\n';
}

void CountVisits() {
  ps::KVWorker<int> visits(kVisitsApp, 0);
  std::vector<int> counts;
  visits.Wait(visits.PushPull({KeyOf(11)}, {1}, &counts));
  std::cout << "visits of row 11: " << counts[0] << '\n';
}

void CountRows(ps::KVWorker<float>& rows) {
  const auto total = std::make_shared<size_t>(0);
  rows.set_response_handle(
      [total](const ps::SimpleData& reply, ps::SimpleApp*) { *total += std::stoul(reply.body); });
  rows.Wait(rows.Request(kCountRows, "", ps::kServerGroup));
  std::cout << "rows on all servers: " << *total << '\n';
}

void PushAShortRow(ps::KVWorker<float>& rows) {
  try {
    rows.Wait(rows.Push({KeyOf(10)}, {1, 2}));
  } catch (const ps::ext::Error& error) {
    if (error.kind() != ps::ext::ErrorKind::kRejected) throw;
    std::cout << error.what() << '\n';
  }
}

void Work() {
  ps::KVWorker<float> rows(kRowsApp, 0);
  UpdateRows(rows);
  CountVisits();
  CountRows(rows);
  PushAShortRow(rows);
  ps::Finalize(0);
}

}  // namespace

int main() {
  try {
    ps::Start(0);
    if (ps::IsServer()) Serve();
    if (ps::IsWorker()) Work();
    if (ps::IsScheduler()) ps::Finalize(0);
  } catch (const std::exception& error) {
    std::cerr << "embedding: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
