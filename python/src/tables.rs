//! A worker's tables.

use pslite_rs::table::{self, Client, Dense, Spec};
use pyo3::prelude::*;

use crate::errors::{OrRaise, UsageError};
use crate::memory::HostArray;
use crate::node::Node;
use crate::pending::Pending;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct SpecFields {
    dim: usize,
    shape: Option<Vec<usize>>,
    /// This and the initialiser are JSON, as in a checkpoint's manifest.
    optimizer: String,
    initializer: Option<String>,
    seed: u64,
    staleness: Option<u32>,
    evict_after: Option<u32>,
}

impl SpecFields {
    fn into_spec(self) -> serde_json::Result<Spec> {
        let optimizer = serde_json::from_str(&self.optimizer)?;
        let mut spec =
            self.shape.map_or(Spec::new(self.dim, optimizer), |shape| Spec::dense(&shape, optimizer));
        spec.initializer =
            self.initializer.map_or(Ok(spec.initializer), |text| serde_json::from_str(&text))?;
        (spec.seed, spec.staleness, spec.evict_after) = (self.seed, self.staleness, self.evict_after);
        Ok(spec)
    }
}

/// Its calls wait and cannot be interrupted, so the package makes them on a thread of its own.
#[pyclass(frozen)]
pub struct Tables(Client);

#[pymethods]
impl Tables {
    #[new]
    fn new(node: &Node) -> PyResult<Self> {
        Client::new(&node.0).map(Self).or_raise()
    }

    fn open(&self, py: Python<'_>, name: &str, spec: SpecFields) -> PyResult<Table> {
        let spec =
            spec.into_spec().map_err(|cause| UsageError::new_err(format!("table {name:?}: {cause}")))?;
        let open = || match spec.shape {
            Some(_) => self.0.dense(name, &spec).map(Opened::Dense),
            None => self.0.table(name, &spec).map(Opened::Rows),
        };
        py.detach(open).map(Table).or_raise()
    }

    fn save(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        py.detach(|| self.0.save(name)).or_raise()
    }

    fn load(&self, py: Python<'_>, name: &str, missing_ok: bool) -> PyResult<bool> {
        py.detach(|| if missing_ok { self.0.load_if_exists(name) } else { self.0.load(name).map(|()| true) })
            .or_raise()
    }

    fn fallbacks(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        py.detach(|| self.0.fallbacks()).or_raise()
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.close()).or_raise()
    }
}

enum Opened {
    Rows(table::Table),
    Dense(Dense),
}

/// A dense parameter ignores the ids.
#[pyclass(frozen)]
pub struct Table(Opened);

#[pymethods]
impl Table {
    fn pull(&self, ids: &Bound<'_, PyAny>, output: &Bound<'_, PyAny>, makes_rows: bool) -> PyResult<Pending> {
        let (py, ids, mut output) = (ids.py(), HostArray::new(ids)?, HostArray::writable(output)?);
        let start = || match &self.0 {
            Opened::Rows(table) if makes_rows => table.start_pull(ids.as_slice()),
            Opened::Rows(table) => table.start_peek(ids.as_slice()),
            Opened::Dense(dense) => dense.start_pull(),
        };
        Ok(Pending::new(py.detach(start).or_raise()?, move |rows| {
            rows.copy_to(output.as_mut_slice()).map(|()| None)
        }))
    }

    fn write(&self, ids: &Bound<'_, PyAny>, rows: &Bound<'_, PyAny>, is_step: bool) -> PyResult<Pending> {
        let (py, ids, rows) = (ids.py(), HostArray::new(ids)?, HostArray::new(rows)?);
        let start = || match (&self.0, is_step) {
            (Opened::Rows(table), true) => table.start_push(ids.as_slice(), rows.as_slice()),
            (Opened::Rows(table), false) => table.start_set(ids.as_slice(), rows.as_slice()),
            (Opened::Dense(dense), true) => dense.start_push(rows.as_slice()),
            (Opened::Dense(dense), false) => dense.start_set(rows.as_slice()),
        };
        Ok(Pending::new(py.detach(start).or_raise()?, |()| Ok(None)))
    }

    fn set_lr(&self, lr: f64) -> PyResult<()> {
        match &self.0 {
            Opened::Rows(table) => table.set_lr(lr).or_raise(),
            Opened::Dense(dense) => dense.set_lr(lr).or_raise(),
        }
    }

    fn count_steps(&self, py: Python<'_>) -> PyResult<u64> {
        let count = || match &self.0 {
            Opened::Rows(table) => table.count_steps(),
            Opened::Dense(dense) => dense.count_steps(),
        };
        py.detach(count).or_raise()
    }

    fn count_rows(&self, py: Python<'_>) -> PyResult<u64> {
        let Opened::Rows(table) = &self.0 else {
            return Err(UsageError::new_err("a dense parameter has no rows"));
        };
        py.detach(|| table.count_rows()).or_raise()
    }
}
