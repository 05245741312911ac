// Ready-made parameter tables, which `docs/tables.md` explains. Every call waits for the servers, and throws
// `ext::Error`. The node must have started.
#ifndef PS_TABLE_H_
#define PS_TABLE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ps/internal/postoffice.h"

namespace ps {
inline namespace rs {
namespace ext {

/// `ps/c_api.h` describes the fields. Start from `pslite_table_spec_of`.
using TableSpec = pslite_table_spec;

/// The options of `pslite serve`. `pslite_serve_options` in `ps/c_api.h` describes the fields.
struct ServeOptions {
  std::string checkpoints = "checkpoints";
  uint64_t memory_limit = 0;
  size_t threads = 0;
  size_t replicas = 1;
  bool fall_back = false;
};

/// Has a server keep tables, as `pslite serve` does. In a replacement, it returns once the rows are back.
inline void ServeTables(const ServeOptions& options = {}, Postoffice* postoffice = Postoffice::Get()) {
  const pslite_serve_options given{options.checkpoints.c_str(), options.memory_limit, options.threads,
                                   options.replicas, options.fall_back};
  detail::Check(pslite_tables_serve(postoffice->instance().node().get(), &given));
}

/// Rows of floats by id, or a dense parameter, which takes no ids. Any number of threads may share it.
class Table {
 public:
  /// Writes a row for each id, and sizes `rows` for that. Ids may come in any order, and may repeat.
  void Pull(const std::vector<int64_t>& ids, std::vector<float>* rows) const {
    rows->resize(dense_values_ > 0 ? dense_values_ : ids.size() * dim_);
    detail::Check(pslite_table_pull(handle_.get(), ids.data(), ids.size(), rows->data(), rows->size()));
  }

  /// Takes one step of the optimiser. The gradients of a repeated id are summed.
  void Push(const std::vector<int64_t>& ids, const std::vector<float>& gradients) const {
    detail::Check(
        pslite_table_push(handle_.get(), ids.data(), ids.size(), gradients.data(), gradients.size()));
  }

  /// Overwrites the values of rows. That is no step, and leaves the optimiser's state alone.
  void Set(const std::vector<int64_t>& ids, const std::vector<float>& rows) const {
    detail::Check(pslite_table_set(handle_.get(), ids.data(), ids.size(), rows.data(), rows.size()));
  }

  /// Sets the learning rate of the later pushes through this object and its copies.
  void SetLearningRate(double lr) const { detail::Check(pslite_table_set_lr(handle_.get(), lr)); }

  uint64_t CountRows() const {
    uint64_t rows = 0;
    detail::Check(pslite_table_count_rows(handle_.get(), &rows));
    return rows;
  }

  /// The steps so far, with those of a checkpoint that was loaded. A worker that joins late goes on from
  /// there.
  uint64_t CountSteps() const {
    uint64_t steps = 0;
    detail::Check(pslite_table_count_steps(handle_.get(), &steps));
    return steps;
  }

  /// For the C calls, which take arrays of any kind.
  pslite_table* c_handle() const { return handle_.get(); }

 private:
  friend class Tables;

  Table(pslite_table* handle, const TableSpec& spec)
      : handle_(handle, pslite_table_free), dim_(spec.dim), dense_values_(spec.shape != nullptr ? 1 : 0) {
    for (size_t axis = 0; spec.shape != nullptr && axis < spec.shape_len; ++axis)
      dense_values_ *= spec.shape[axis];
  }

  std::shared_ptr<pslite_table> handle_;
  size_t dim_;
  size_t dense_values_;
};

/// A worker's access to tables. A worker has one.
class Tables {
 public:
  explicit Tables(Postoffice* postoffice = Postoffice::Get()) : handle_(nullptr, pslite_tables_free) {
    pslite_tables* handle = nullptr;
    detail::Check(pslite_tables_new(postoffice->instance().node().get(), &handle));
    handle_.reset(handle);
  }

  /// The first worker to open a table makes it, and the others must state the same spec.
  Table Open(const std::string& name, const TableSpec& spec) const {
    pslite_table* table = nullptr;
    detail::Check(pslite_table_open(handle_.get(), name.c_str(), &spec, &table));
    return {table, spec};
  }

  /// Has the servers write all tables to the checkpoint of this name. One worker's call is enough.
  void Save(const std::string& name) const { detail::Check(pslite_tables_save(handle_.get(), name.c_str())); }

  /// Replaces the rows of each table that the checkpoint has. After an error, nothing has changed.
  void Load(const std::string& name) const {
    detail::Check(pslite_tables_load(handle_.get(), name.c_str(), nullptr));
  }

  /// Loads a checkpoint if there is one of this name, and returns whether there is.
  bool LoadIfExists(const std::string& name) const {
    bool was_found = false;
    detail::Check(pslite_tables_load(handle_.get(), name.c_str(), &was_found));
    return was_found;
  }

  /// The checkpoint of each time that the tables have fallen back to one, the earliest first.
  std::vector<std::string> Fallbacks() const {
    std::vector<std::string> names;
    const auto note = [](void* found, const char* name) noexcept {
      static_cast<std::vector<std::string>*>(found)->emplace_back(name);
    };
    detail::Check(pslite_tables_fallbacks(handle_.get(), note, &names));
    return names;
  }

  /// Says that this worker pushes no more, so that tables with a bound on staleness stop waiting for it.
  void Close() const { detail::Check(pslite_tables_close(handle_.get())); }

 private:
  std::unique_ptr<pslite_tables, void (*)(pslite_tables*)> handle_;
};

}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_TABLE_H_
