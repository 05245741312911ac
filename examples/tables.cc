// Fits the rows of a table to their ids by synchronous SGD, on servers that need no handler of their own.
//
//   pslite launch -s 2 -w 3 -- build/examples/tables
//
// With `launch --serve`, or beside workers in Python, it runs just the same.
#include <cstdint>
#include <iostream>
#include <vector>

#include "ps/ps.h"
#include "ps/table.h"

namespace {

void Work() {
  const ps::ext::Tables tables;
  ps::ext::TableSpec spec = pslite_table_spec_of(/*dim=*/1, PSLITE_OPTIMIZER_SGD, /*lr=*/0.5);
  spec.staleness = 0;
  const ps::ext::Table table = tables.Open("fit", spec);

  const std::vector<int64_t> ids = {7, -300, 12};
  std::vector<float> rows;
  for (int step = 0; step < 30; ++step) {
    table.Pull(ids, &rows);
    // The servers add the workers' gradients up, so each gives its share of the mean.
    for (size_t i = 0; i < ids.size(); ++i) {
      rows[i] = (rows[i] - static_cast<float>(ids[i])) / static_cast<float>(ps::NumWorkers());
    }
    table.Push(ids, rows);
  }
  table.Pull(ids, &rows);
  std::cout << table.CountRows() << " rows: " << rows[0] << ' ' << rows[1] << ' ' << rows[2] << '\n';
  tables.Close();
}

}  // namespace

int main() {
  try {
    ps::StartAsync(0);
    if (ps::IsServer()) ps::ext::ServeTables();
    if (ps::IsWorker()) Work();
    ps::Finalize(0);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "tables: " << error.what() << '\n';
    return 1;
  }
}
