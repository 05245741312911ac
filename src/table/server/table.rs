//! A table that workers have opened: its rows, and the order in which its requests are carried out.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use super::clocks::Clocks;
use super::executor::Executor;
use super::gauges::TableGauges;
use super::request::{RowsRequest, UnappliedWrite};
use crate::table::optimizer::Update;
use crate::table::protocol::{Action, Progress};
use crate::table::store::Store;
use crate::table::support::lock;

pub(super) struct OpenTable {
    pub store: Store,
    /// `None` without a bound on staleness.
    clocks: Option<Mutex<Clocks<RowsRequest>>>,
    sets: AtomicU64,
    gauges: Option<TableGauges>,
}

impl OpenTable {
    /// `closed` says for each worker whether it takes no more steps.
    pub fn new(store: Store, closed: impl Iterator<Item = bool>, gauges: Option<TableGauges>) -> Self {
        let clocks = store.spec().staleness.map(|bound| Mutex::new(Clocks::new(bound, closed)));
        Self { store, clocks, sets: 0.into(), gauges }
    }

    /// Call it after rows may have been added or dropped.
    pub fn update_gauges(&self) {
        self.gauges.iter().for_each(|gauges| gauges.update(&self.store));
    }

    /// It grows with each write that is applied.
    pub fn changes(&self) -> u64 {
        self.store.steps() + self.sets.load(Relaxed)
    }

    /// Takes a read, push, set, touch or flush. One worker's calls do not overlap.
    pub fn handle(&self, request: RowsRequest, executor: &Executor) {
        let Some(clocks) = &self.clocks else {
            self.carry_out(request, executor);
            return;
        };
        let (worker, action) = (request.worker, request.action);
        let mut locked = lock(clocks);
        if action == Action::Push {
            locked.learn(worker, request.clock());
        }
        let Some(request) = locked.admit(worker, request) else { return };
        drop(locked);
        // Unlocked, so that workers who are in time do not wait for each other.
        let pending = self.carry_out(request, executor);
        if action == Action::Push {
            let mut clocks = lock(clocks);
            clocks.count_push(worker, pending);
            self.advance(clocks, executor);
        }
    }

    /// Changes the clocks, if there are any, and carries out what that lets go on.
    pub fn change_clocks(&self, executor: &Executor, change: impl FnOnce(&mut Clocks<RowsRequest>)) {
        if let Some(mut clocks) = self.clocks.as_ref().map(lock) {
            change(&mut clocks);
            self.advance(clocks, executor);
        }
        self.update_gauges();
    }

    pub fn progress(&self) -> Progress {
        let pushes = self.clocks.as_ref().map(|clocks| lock(clocks).pushes().collect()).unwrap_or_default();
        Progress { steps: self.store.steps(), pushes }
    }

    /// The writes that wait for their turn, with the rows of one range if any.
    pub fn copy_unapplied(&self, range: Option<usize>) -> Vec<UnappliedWrite> {
        let Some(mut clocks) = self.clocks.as_ref().map(lock) else { return Vec::new() };
        let writes = clocks.unapplied().filter(|(request, _)| request.action.is_write());
        writes.map(|(write, is_pending)| write.copy(range, is_pending)).collect()
    }

    fn advance(&self, mut clocks: MutexGuard<'_, Clocks<RowsRequest>>, executor: &Executor) {
        while let Some(request) = clocks.advance(|pushes| executor.step(&self.store, pushes.iter())) {
            let (worker, action) = (request.worker, request.action);
            let pending = self.carry_out(request, executor);
            if action == Action::Push {
                clocks.count_push(worker, pending);
            }
        }
    }

    /// Answers a request. It gives a synchronous push back, since that is applied with the rest of its step.
    fn carry_out(&self, request: RowsRequest, executor: &Executor) -> Option<RowsRequest> {
        let is_pending = request.action == Action::Push && self.store.spec().staleness == Some(0);
        match request.action {
            Action::Pull | Action::Peek => {
                executor.pull(&self.store, request);
                return None;
            }
            Action::Push if !is_pending => executor.step(&self.store, [&request].into_iter()),
            Action::Set => {
                request.ranges().for_each(|pairs| executor.write(&self.store, pairs, Update::Assign));
                self.sets.fetch_add(1, Relaxed);
            }
            Action::Touch => request.ranges().for_each(|pairs| self.store.touch(pairs.keys)),
            _ => {}
        }
        executor.acknowledge(&request);
        is_pending.then_some(request)
    }
}
