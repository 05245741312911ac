//! A server's tables. Every server has the same ones in the same order, since only the coordinator's orders add any.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use super::clocks::Clocks;
use super::executor::Executor;
use super::gauges::Gauges;
use super::request::RowsRequest;
use super::table::OpenTable;
use crate::Result;
use crate::table::checkpoint::SavedTable;
use crate::table::layout::Layout;
use crate::table::protocol::{Action, Admission, Image, Progress, Standing, Summary, TableImage};
use crate::table::spec::Spec;
use crate::table::store::{Budget, Reservation, Store};
use crate::table::support::{lock, refusal};

struct Tables {
    /// By the number that requests name.
    open: Vec<Arc<OpenTable>>,
    /// Loaded from a checkpoint, and not yet opened by any worker.
    loaded: Vec<Store>,
    /// The name of each checkpoint that has been loaded.
    installed: Vec<String>,
    workers: Vec<Standing>,
    admission: Admission,
    /// For each worker, the room for its next write.
    reserved: Vec<Option<Reservation>>,
    /// Whether this is a replacement that has yet to get its rows.
    is_empty: bool,
    gauges: Gauges,
}

impl Tables {
    fn number_of(&self, name: &str) -> Option<usize> {
        self.open.iter().position(|table| table.store.name() == name)
    }

    fn stores(&self) -> impl Iterator<Item = &Store> {
        self.open.iter().map(|table| &table.store).chain(&self.loaded)
    }

    fn add(&mut self, store: Store) {
        let closed = self.workers.iter().map(|&standing| standing != Standing::Active);
        let gauges = self.gauges.of(store.name());
        let table = OpenTable::new(store, closed, gauges);
        table.update_gauges();
        self.open.push(Arc::new(table));
    }
}

pub(super) struct Catalog {
    tables: Mutex<Tables>,
    layout: OnceLock<Layout>,
    /// Whether any worker has pushed or set a row.
    has_trained: AtomicBool,
    pub budget: Arc<Budget>,
    pub executor: Executor,
}

impl Catalog {
    pub fn new(
        workers: Vec<Standing>,
        is_empty: bool,
        budget: Budget,
        executor: Executor,
        gauges: Gauges,
    ) -> Self {
        let reserved = workers.iter().map(|_| None).collect();
        let tables = Tables {
            open: Vec::new(),
            loaded: Vec::new(),
            installed: Vec::new(),
            admission: Admission::default(),
            workers,
            reserved,
            is_empty,
            gauges,
        };
        Self {
            tables: Mutex::new(tables),
            layout: OnceLock::new(),
            has_trained: false.into(),
            budget: Arc::new(budget),
            executor,
        }
    }

    /// How many ranks of workers the job has.
    pub fn workers(&self) -> usize {
        lock(&self.tables).workers.len()
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.tables).is_empty
    }

    pub fn has_trained(&self) -> bool {
        self.has_trained.load(Relaxed)
    }

    pub fn has_installed(&self, checkpoint: &str) -> bool {
        lock(&self.tables).installed.iter().any(|name| name == checkpoint)
    }

    /// `None` until the first table is opened or loaded.
    pub fn layout(&self) -> Option<&Layout> {
        self.layout.get()
    }

    pub fn arrange(&self, layout: Layout) {
        self.layout.get_or_init(|| layout);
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
        tables.add(store);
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

    pub fn with_store<T>(&self, name: &str, visit: impl FnOnce(&Store) -> T) -> Result<T> {
        let found = lock(&self.tables).stores().find(|store| store.name() == name).map(visit);
        found.ok_or_else(|| refusal(format_args!("no table is called {name:?}")))
    }

    pub fn summary(&self) -> Summary {
        let Tables { open, installed, admission, .. } = &*lock(&self.tables);
        let tables =
            open.iter().map(|table| (table.store.name().into(), table.store.spec().clone())).collect();
        Summary { layout: self.layout().cloned(), tables, installs: installed.len(), admission: *admission }
    }

    fn open_tables(&self) -> Vec<Arc<OpenTable>> {
        lock(&self.tables).open.clone()
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.open_tables().iter().map(|table| table.progress()).collect()
    }

    /// Counts the pushes of the workers that `have_ended` up to this progress, and if so asked the steps.
    pub fn level(&self, progress: &[Progress], have_ended: impl Fn(usize) -> bool, counts_steps: bool) {
        for (table, Progress { steps, pushes }) in self.open_tables().iter().zip(progress) {
            let ended = pushes
                .iter()
                .enumerate()
                .filter_map(|(worker, &pushes)| Some((worker, pushes.filter(|_| have_ended(worker))?)));
            table.change_clocks(&self.executor, |clocks| {
                ended.for_each(|(worker, pushes)| clocks.raise(worker, pushes))
            });
            table.store.raise_steps(if counts_steps { *steps } else { 0 });
        }
    }

    pub fn image(&self) -> Image {
        let Tables { open, loaded, installed, workers, admission, .. } = &*lock(&self.tables);
        let image = |store: &Store, progress| TableImage {
            name: store.name().into(),
            spec: store.spec().clone(),
            progress,
        };
        Image {
            open: open.iter().map(|table| image(&table.store, table.progress())).collect(),
            loaded: loaded
                .iter()
                .map(|store| image(store, Progress { steps: store.steps(), pushes: Vec::new() }))
                .collect(),
            workers: workers.clone(),
            installed: installed.clone(),
            admission: *admission,
            has_trained: self.has_trained(),
        }
    }

    /// A store without rows for each table of an image.
    pub fn empty_stores(&self, image: &Image) -> Vec<Store> {
        let store = |table: &TableImage| {
            Store::new(&table.name, &table.spec, table.progress.steps, self.budget.clone())
        };
        image.open.iter().chain(&image.loaded).map(store).collect()
    }

    /// Gives a replacement its tables: their rows, and their unapplied writes with whether each is pending.
    pub fn restore(&self, image: Image, mut stores: Vec<Store>, mut writes: Vec<(bool, RowsRequest)>) {
        let mut tables = lock(&self.tables);
        if !image.workers.is_empty() {
            tables.workers = image.workers;
        }
        let workers = tables.workers.len();
        for (TableImage { name, spec, progress }, number) in image.open.iter().zip(0..) {
            let store = stores.extract_if(.., |store| store.name() == name).next();
            tables.add(store.map_or_else(
                || Store::new(name, spec, 0, self.budget.clone()),
                |store| store.with_spec(spec),
            ));
            tables.open[number as usize].change_clocks(&self.executor, |clocks| {
                (0..workers)
                    .for_each(|worker| clocks.set(worker, progress.pushes.get(worker).copied().flatten()));
                for (is_pending, write) in writes.extract_if(.., |(_, write)| write.table == number) {
                    if is_pending {
                        clocks.set_pending(write.worker, Some(write))
                    } else {
                        clocks.hold(write.worker, write)
                    }
                }
            });
        }
        self.has_trained.store(image.has_trained, Relaxed);
        tables.admission = image.admission;
        (tables.loaded, tables.installed, tables.is_empty) = (stores, image.installed, false);
    }

    /// Checks that a saved table can be loaded, and returns the bytes of the rows that it would replace.
    pub fn check_load(&self, SavedTable { name, spec, .. }: &SavedTable) -> Result<u64> {
        let tables = lock(&self.tables);
        if let Some(number) = tables.number_of(name) {
            check_layout(name, spec, tables.open[number].store.spec())?;
        }
        Ok(tables.stores().find(|store| store.name() == name).map_or(0, Store::bytes))
    }

    /// Puts a checkpoint's stores in the place of the tables of their names. They have passed `check_load`, and no request is
    /// being handled. A fall-back undoes all else too.
    pub fn install(&self, checkpoint: String, stores: Vec<Store>, is_fallback: bool) {
        let mut tables = lock(&self.tables);
        tables.installed.push(checkpoint);
        if is_fallback {
            tables.loaded.clear();
            for table in &tables.open {
                table.store.replace_rows(Store::new(
                    table.store.name(),
                    table.store.spec(),
                    0,
                    self.budget.clone(),
                ));
                table.change_clocks(&self.executor, |clocks| {
                    clocks.unapplied().for_each(|(request, _)| request.is_void = true)
                });
            }
        }
        for store in stores {
            match tables.number_of(store.name()) {
                Some(number) => tables.open[number].store.replace_rows(store),
                None => {
                    tables.loaded.retain(|other| other.name() != store.name());
                    tables.loaded.push(store);
                }
            }
        }
        tables.open.iter().for_each(|table| table.update_gauges());
    }

    /// One worker's calls do not overlap.
    pub fn handle(&self, request: RowsRequest) {
        let origin = request.origin();
        if let (Err(error), Some(origin)) = (self.dispatch(request), origin) {
            self.executor.reject(&origin, error.message());
        }
    }

    fn dispatch(&self, mut request: RowsRequest) -> Result<()> {
        let worker = request.worker;
        if request.action == Action::Close {
            self.change_worker(worker, Some(Standing::Closed), |clocks| clocks.close(worker));
            self.executor.acknowledge(&request);
            return Ok(());
        }
        if request.action.has_rows() {
            let mut tables = lock(&self.tables);
            request.reservation = tables.reserved[worker].take();
            if tables.workers[worker] == Standing::Closed {
                return Err(refusal(format_args!("worker {worker} has closed its tables")));
            }
            if !self.has_trained() {
                self.has_trained.store(true, Relaxed);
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
        table.update_gauges();
        Ok(())
    }

    fn change_worker(
        &self,
        worker: usize,
        standing: Option<Standing>,
        change: impl Fn(&mut Clocks<RowsRequest>),
    ) {
        let mut tables = lock(&self.tables);
        tables.workers[worker] = standing.unwrap_or(tables.workers[worker]);
        tables.reserved[worker] = None;
        let open = tables.open.clone();
        drop(tables);
        open.iter().for_each(|table| table.change_clocks(&self.executor, &change));
    }

    /// Has the tables count a worker that has come to the running job.
    pub fn admit(&self, admission @ Admission { worker, .. }: Admission) {
        lock(&self.tables).admission = admission;
        self.change_worker(worker, Some(Standing::Active), |clocks| clocks.reopen(worker));
    }

    /// Has the tables go on without a worker.
    pub fn see_off(&self, worker: usize) {
        self.change_worker(worker, Some(Standing::Absent), |clocks| clocks.close(worker));
    }

    /// Drops the unanswered requests of a dead worker.
    pub fn forget_requests(&self, worker: usize) {
        self.change_worker(worker, None, |clocks| clocks.forget_held(worker));
    }

    fn reserve(&self, store: &Store, request: &RowsRequest) -> Result<Reservation> {
        let reserve = || store.reserve(request.ranges().map(|pairs| pairs.keys));
        let try_again = |_| {
            lock(&self.tables).stores().for_each(Store::evict);
            reserve()
        };
        reserve().or_else(try_again).map_err(|rows| {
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
