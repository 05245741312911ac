// The calls of `ps/table.h`, and so of the C ABI, that examples/tables.cc leaves out. It is a job of one
// worker.
#include <cmath>
#include <future>
#include <iostream>
#include <numeric>
#include <vector>

#include "expect.h"
#include "ps/ps.h"
#include "ps/table.h"

namespace {

using Floats = std::vector<float>;

Floats Pull(const ps::ext::Table& table, const std::vector<int64_t>& ids) {
  Floats rows;
  table.Pull(ids, &rows);
  return rows;
}

// With their defaults, Adagrad and Adam first move by the learning rate, and FTRL by half of it.
void ExpectFirstSteps(const ps::ext::Tables& tables) {
  const Floats moves = {-0.5F, -0.5F, -0.5F, -0.25F, 1, 1};
  for (int optimizer = PSLITE_OPTIMIZER_SGD; optimizer <= PSLITE_OPTIMIZER_ASSIGN; ++optimizer) {
    const ps::ext::Table table =
        tables.Open(std::to_string(optimizer), pslite_table_spec_of(1, optimizer, 0.5));
    const float start = Pull(table, {3})[0];
    EXPECT((start != 0) == (optimizer <= PSLITE_OPTIMIZER_ADAM));
    table.Push({3}, {1});
    EXPECT(std::abs(Pull(table, {3})[0] - start - moves[optimizer]) < 1e-6);
  }
}

void Work() {
  const ps::ext::Tables tables;
  ExpectFirstSteps(tables);

  const std::vector<size_t> shape = {3, 1000};
  ps::ext::TableSpec spec = pslite_table_spec_of(0, PSLITE_OPTIMIZER_SGD, 1);
  EXPECT(Throws("dim must be from 1 to 65536, and not 0", [&] { tables.Open("weight", spec); }));
  spec.shape = shape.data();
  spec.shape_len = shape.size();
  const ps::ext::Table weight = tables.Open("weight", spec);
  weight.Set({}, Floats(3000, 7));
  EXPECT(!tables.LoadIfExists("saved"));
  EXPECT(Throws("has no checkpoint \"saved\"", [&] { tables.Load("saved"); }));
  tables.Save("saved");

  weight.SetLearningRate(2);
  weight.Push({}, Floats(3000, 1));
  EXPECT(Pull(weight, {}) == Floats(3000, 5));
  EXPECT(Throws("has 3000 values, and not 1", [&] { weight.Push({}, {1}); }));
  EXPECT(tables.LoadIfExists("saved"));
  EXPECT(Pull(weight, {}) == Floats(3000, 7));

  tables.Close();
  EXPECT(Throws("worker 0 has closed its tables", [&] { weight.Push({}, Floats(3000, 1)); }));
  std::cout << "done\n";
}

// The test kills a server once this has said "pushed", and starts it again.
void LoseAServer() {
  std::promise<void> replaced;
  ps::ext::OnChange([&](const ps::ext::Change& change) {
    if (change.kind == ps::ext::ChangeKind::kReplaced) replaced.set_value();
  });
  const ps::ext::Tables tables;
  const ps::ext::Table table = tables.Open("sums", pslite_table_spec_of(1, PSLITE_OPTIMIZER_SUM, 0));
  std::vector<int64_t> ids(50);
  std::iota(ids.begin(), ids.end(), 0);
  table.Push(ids, Floats(ids.size(), 1));
  tables.Save("early");
  table.Push(ids, Floats(ids.size(), 10));
  std::cout << "pushed\n" << std::flush;
  replaced.get_future().wait();
  // This one waits for the rows, and a server may answer its part before they fall back.
  Pull(table, ids);
  const Floats sums = Pull(table, ids);
  EXPECT(sums == Floats(ids.size(), sums[0]));
  std::cout << "sum " << sums[0] << ", steps " << table.CountSteps() << '\n';
  for (const std::string& name : tables.Fallbacks()) std::cout << "fell back to " << name << '\n';
  ps::Finalize(0);
}

void Serve() {
  ps::ext::ServeOptions options;
  options.checkpoints = ps::Environment::Get()->find("FOLDER");
  options.memory_limit = 1 << 20;
  options.threads = 2;
  options.replicas = ps::GetEnv("REPLICAS", 1);
  options.fall_back = ps::GetEnv("FALL_BACK", false);
  ps::ext::ServeTables(options);
}

}  // namespace

int main() {
  ps::Start(0);
  if (ps::IsServer()) Serve();
  if (ps::IsWorker()) ps::Environment::Get()->find("PS_RECOVERY_TIMEOUT") != nullptr ? LoseAServer() : Work();
  ps::Finalize(0);
}
