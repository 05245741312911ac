// The calls of `ps/table.h`, and so of the C ABI, that examples/tables.cc leaves out. It is a job of one
// worker.
#include <cmath>
#include <iostream>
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

}  // namespace

int main() {
  ps::Start(0);
  if (ps::IsServer()) ps::ext::ServeTables(ps::Environment::Get()->find("FOLDER"), 1 << 20, 2);
  if (ps::IsWorker()) Work();
  ps::Finalize(0);
}
