//! A server's tables. Every server has the same ones in the same order, since only the coordinator's orders add any.

use std::sync::{Arc, Mutex};

use super::executor::Executor;
use super::request::RowsRequest;
use super::table::OpenTable;
use crate::Result;
use crate::table::checkpoint::SavedTable;
use crate::table::protocol::Action;
use crate::table::spec::Spec;
use crate::table::store::{Budget, Reservation, Store};
use crate::table::support::{lock, refusal};

struct Tables {
    /// By the number that requests name.
    open: Vec<Arc<OpenTable>>,
    /// Loaded from a checkpoint, and not yet opened by any worker.
    loaded: Vec<Store>,
    /// For each worker, whether it takes no more steps.
    closed: Vec<bool>,
    /// For each worker, the room for its next write.
    reserved: Vec<Option<Reservation>>,
}

impl Tables {
    fn number_of(&self, name: &str) -> Option<usize> {
        self.open.iter().position(|table| table.store.name() == name)
    }

    fn stores(&self) -> impl Iterator<Item = &Store> {
        self.open.iter().map(|table| &table.store).chain(&self.loaded)
    }
}

pub(super) struct Catalog {
    tables: Mutex<Tables>,
    pub budget: Arc<Budget>,
    pub executor: Executor,
}

impl Catalog {
    pub fn new(workers: usize, budget: Budget, executor: Executor) -> Self {
        let (closed, reserved) = (vec![false; workers], (0..workers).map(|_| None).collect());
        let tables = Tables { open: Vec::new(), loaded: Vec::new(), closed, reserved };
        Self { tables: Mutex::new(tables), budget: Arc::new(budget), executor }
    }

    /// Returns the table's number. The first call for a name decides its spec.
    pub fn open(&self, name: &str, spec: &Spec) -> Result<u32> {
        spec.check(name)?;
        let mut tables = lock(&self.tables);
        if let Some(number) = tables.number_of(name) {
            return match tables.open[number].store.spec().difference(spec) {
                Some([own, asked]) => Err(refusal(format_args!(
                    "table {name:?} is open with {own}, and this call has {asked}. All workers must agree"
                ))),
                None => Ok(number as u32),
            };
        }
        let store = match tables.loaded.iter().position(|store| store.name() == name) {
            Some(index) => {
                check_layout(name, tables.loaded[index].spec(), spec)?;
                tables.loaded.remove(index).with_spec(spec)
            }
            None => Store::new(name, spec, 0, self.budget.clone()),
        };
        let table = Arc::new(OpenTable::new(store, &tables.closed));
        tables.open.push(table);
        Ok(tables.open.len() as u32 - 1)
    }

    pub fn get(&self, number: u32) -> Result<Arc<OpenTable>> {
        let table = lock(&self.tables).open.get(number as usize).cloned();
        table.ok_or_else(|| refusal(format_args!("no table has the number {number}")))
    }

    /// Between two loads, it grows with each table that is opened and each write that is applied.
    pub fn changes(&self) -> u64 {
        lock(&self.tables).open.iter().map(|table| 1 + table.changes()).sum()
    }

    pub fn map_stores<T>(&self, visit: impl FnMut((usize, &Store)) -> Result<T>) -> Result<Vec<T>> {
        lock(&self.tables).stores().enumerate().map(visit).collect()
    }

    /// Checks that a saved table can be loaded, and returns the bytes of the rows that it would replace.
    pub fn check_load(&self, SavedTable { name, spec, .. }: &SavedTable) -> Result<u64> {
        let tables = lock(&self.tables);
        if let Some(number) = tables.number_of(name) {
            check_layout(name, spec, tables.open[number].store.spec())?;
        }
        Ok(tables.stores().find(|store| store.name() == name).map_or(0, Store::bytes))
    }

    /// Puts a store in the place of the table of its name. It has passed `check_load`, and no request is being handled.
    pub fn install(&self, store: Store) {
        let mut tables = lock(&self.tables);
        match tables.number_of(store.name()) {
            Some(number) => tables.open[number].store.replace_rows(store),
            None => {
                tables.loaded.retain(|other| other.name() != store.name());
                tables.loaded.push(store);
            }
        }
    }

    /// One worker's calls do not overlap.
    pub fn handle(&self, request: RowsRequest) {
        let origin = request.received.origin();
        if let Err(error) = self.dispatch(request) {
            self.executor.reject(&origin, error.message());
        }
    }

    fn dispatch(&self, mut request: RowsRequest) -> Result<()> {
        let worker = request.worker();
        if request.action == Action::Close {
            self.close(worker);
            self.executor.acknowledge(&request);
            return Ok(());
        }
        if request.action.has_rows() {
            let mut tables = lock(&self.tables);
            request.reservation = tables.reserved[worker].take();
            if tables.closed[worker] {
                return Err(refusal(format_args!("worker {worker} has closed its tables")));
            }
        }
        let table = self.get(request.table)?;
        let (name, dim) = (table.store.name(), table.store.spec().dim);
        if !request.fits(dim) {
            return Err(refusal(format_args!(
                "the request does not fit table {name:?}, whose rows have {dim} values"
            )));
        }
        if request.action == Action::Reserve {
            let reservation = self.reserve(&table.store, &request)?;
            lock(&self.tables).reserved[worker] = Some(reservation);
            self.executor.acknowledge(&request);
        } else {
            table.handle(request, &self.executor);
        }
        Ok(())
    }

    fn close(&self, worker: usize) {
        let mut tables = lock(&self.tables);
        tables.closed[worker] = true;
        let open = tables.open.clone();
        drop(tables);
        open.iter().for_each(|table| table.close(worker, &self.executor));
    }

    fn reserve(&self, store: &Store, request: &RowsRequest) -> Result<Reservation> {
        let try_again = |_| {
            lock(&self.tables).stores().for_each(Store::evict);
            store.reserve(request.keys())
        };
        store.reserve(request.keys()).or_else(try_again).map_err(|rows| {
            refusal(format_args!(
                "table {:?} needs {rows} new rows of {} bytes, and this server's rows take {} bytes of its memory \
                 limit of {}. No value has changed. Raise --memory-limit, add servers, or set evict_after",
                store.name(),
                store.row_bytes(),
                self.budget.used(),
                self.budget.limit().unwrap_or_default(),
            ))
        })
    }
}

fn check_layout(name: &str, saved: &Spec, wanted: &Spec) -> Result<()> {
    saved.layout_difference(wanted).map_or(Ok(()), |[saved, wanted]| {
        Err(refusal(format_args!("table {name:?} has {saved} in the checkpoint, and {wanted} in this job")))
    })
}
