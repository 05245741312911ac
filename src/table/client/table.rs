//! A worker's handle of a table of rows.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::connection::Connection;
use super::pending::{Pending, Rows, Scratch};
use crate::Result;
use crate::table::keys::id_of;
use crate::table::optimizer::Optimizer;
use crate::table::protocol::{Action, Call, Counts, Opened};
use crate::table::spec::Spec;
use crate::table::support::misuse;

/// Rows of floats by id, from [`Client::table`](super::Client::table). Any number of threads may share it.
///
/// Ids may come in any order, and may repeat. A worker's requests to one table take effect in the order in which they were made.
pub struct Table {
    connection: Arc<Connection>,
    name: String,
    spec: Spec,
    opened: Opened,
    /// The bits of an `f32`.
    lr: AtomicU32,
}

impl Table {
    pub(super) fn new(connection: Arc<Connection>, name: &str, spec: &Spec, opened: Opened) -> Self {
        let lr = (spec.optimizer.lr().unwrap_or(0.0) as f32).to_bits().into();
        Self { connection, name: name.into(), spec: spec.clone(), opened, lr }
    }

    /// The spec that it was opened with.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Writes a row for each id to `output`.
    ///
    /// # Errors
    ///
    /// If `output` has another length, or the job has failed.
    pub fn pull(&self, ids: &[i64], output: &mut [f32]) -> Result<()> {
        self.check_values(ids, output.len())?;
        self.start_pull(ids)?.wait()?.copy_to(output)
    }

    /// Takes one step of the optimiser, with a row of gradients for each id. Those of a repeated id are summed.
    ///
    /// # Errors
    ///
    /// If `gradients` has another length or a value that is not finite, or a server is at its memory limit. No value has then
    /// changed, and the push is no step. Also if the job has failed.
    pub fn push(&self, ids: &[i64], gradients: &[f32]) -> Result<()> {
        self.start_push(ids, gradients)?.wait()
    }

    /// Overwrites the values of rows. That is no step, and leaves the optimiser's state alone.
    ///
    /// # Errors
    ///
    /// Those of [`push`](Self::push).
    pub fn set(&self, ids: &[i64], rows: &[f32]) -> Result<()> {
        self.start_set(ids, rows)?.wait()
    }

    /// [`pull`](Self::pull) without the wait.
    ///
    /// # Errors
    ///
    /// If the job has failed.
    pub fn start_pull(&self, ids: &[i64]) -> Result<Pending<Rows>> {
        if self.spec.evict_after.is_some() {
            self.connection.touch(self.opened, ids)?;
        }
        self.start_read(Action::Pull, ids)
    }

    /// Starts a pull that makes no rows, as for evaluation. A missing row gives the values that it would start with.
    ///
    /// # Errors
    ///
    /// If the job has failed.
    pub fn start_peek(&self, ids: &[i64]) -> Result<Pending<Rows>> {
        self.start_read(Action::Peek, ids)
    }

    fn start_read(&self, action: Action, ids: &[i64]) -> Result<Pending<Rows>> {
        let (mut scratch, dim) = (self.connection.prepare(action, ids)?, self.spec.dim);
        let Scratch { batch, .. } = &mut *scratch;
        batch.vals.resize(batch.keys.len() * dim, 0.0);
        (scratch.dim, scratch.values) = (dim, self.values_for(ids));
        self.connection.send(action, self.opened, scratch, Rows::new)
    }

    /// [`push`](Self::push) without the wait. Both arrays are free again when it returns.
    ///
    /// # Errors
    ///
    /// If `gradients` has another length or a value that is not finite, or the job has failed.
    pub fn start_push(&self, ids: &[i64], gradients: &[f32]) -> Result<Pending<()>> {
        self.start_write(Action::Push, ids, gradients)
    }

    /// [`set`](Self::set) without the wait. Both arrays are free again when it returns.
    ///
    /// # Errors
    ///
    /// Those of [`start_push`](Self::start_push).
    pub fn start_set(&self, ids: &[i64], rows: &[f32]) -> Result<Pending<()>> {
        self.start_write(Action::Set, ids, rows)
    }

    /// Sets the learning rate of the later pushes through this handle.
    ///
    /// # Errors
    ///
    /// If the optimiser has no learning rate, or cannot have this one.
    pub fn set_lr(&self, lr: f64) -> Result<()> {
        self.spec.optimizer.check_lr(lr)?;
        self.lr.store((lr as f32).to_bits(), Relaxed);
        Ok(())
    }

    /// The number of rows that the servers keep, once this worker's earlier requests have been applied.
    ///
    /// # Errors
    ///
    /// If the job has failed.
    pub fn count_rows(&self) -> Result<u64> {
        Ok(self.counts()?.rows)
    }

    /// The number of steps that the table has taken by then, with those of a checkpoint that was loaded.
    ///
    /// # Errors
    ///
    /// If the job has failed.
    pub fn count_steps(&self) -> Result<u64> {
        Ok(self.counts()?.steps)
    }

    fn counts(&self) -> Result<Counts> {
        self.connection.signal(Action::Flush, self.opened)?.wait()?;
        self.connection.call(&Call::Count { table: self.opened.table })
    }

    /// The last row of a dense parameter may be short.
    fn values_for(&self, ids: &[i64]) -> usize {
        self.spec.dense_values().unwrap_or(ids.len() * self.spec.dim)
    }

    fn check_values(&self, ids: &[i64], given: usize) -> Result<()> {
        let (name, dim, needed) = (&self.name, self.spec.dim, self.values_for(ids));
        match self.spec.shape {
            _ if given == needed => Ok(()),
            Some(_) => {
                Err(misuse(format_args!("the dense parameter {name:?} has {needed} values, and not {given}")))
            }
            None => Err(misuse(format_args!(
                "table {name:?} has rows of {dim} values, so {} ids need {needed} values, and not {given}",
                ids.len()
            ))),
        }
    }

    fn start_write(&self, action: Action, ids: &[i64], rows: &[f32]) -> Result<Pending<()>> {
        self.check_values(ids, rows.len())?;
        let (mut scratch, dim) = (self.connection.prepare(action, ids)?, self.spec.dim);
        let Scratch { grouping, batch, .. } = &mut *scratch;
        batch.vals.clear();
        batch.vals.resize(batch.keys.len() * dim, 0.0);
        let sums = action == Action::Push && self.spec.optimizer != Optimizer::Assign;
        grouping.gather(rows.chunks(dim), dim, sums, &mut batch.vals);
        // Checked here, so that no server applies its share.
        if let Some(index) = first_not_finite(&batch.vals) {
            let (name, value, id) = (&self.name, batch.vals[index], id_of(batch.keys[index / dim]));
            let place = match self.spec.shape {
                Some(_) => format!("at index {}", id as usize * dim + index % dim),
                None => format!("for id {id}"),
            };
            return Err(misuse(format_args!(
                "table {name:?} was given {value} {place}, and takes only finite values. Nothing was sent"
            )));
        }
        grouping
            .headers()
            .for_each(|header| batch.vals[header * dim] = f32::from_bits(self.lr.load(Relaxed)));
        self.connection.send(action, self.opened, scratch, drop)
    }
}

fn first_not_finite(values: &[f32]) -> Option<usize> {
    // Only an exponent of all ones carries into the sign. Unlike a search, this compiles to vector instructions.
    let carries = values.iter().fold(0, |bits, value| bits | (value.abs().to_bits() + (1 << 23)));
    if carries >> 31 == 0 { None } else { values.iter().position(|value| !value.is_finite()) }
}
