//! A worker's handle of a dense parameter.

use super::pending::{Pending, Rows};
use super::table::Table;
use crate::Result;

/// An array that is pulled and pushed as a whole, from [`Client::dense`](super::Client::dense). It is a table whose rows are
/// the pieces of the array, so each method does what that of [`Table`] does with all rows, and has its errors.
pub struct Dense {
    table: Table,
    ids: Vec<i64>,
}

impl Dense {
    pub(super) fn new(table: Table, values: usize) -> Self {
        Self { ids: (0..values.div_ceil(table.spec().dim) as i64).collect(), table }
    }

    /// Writes the values to `output`.
    pub fn pull(&self, output: &mut [f32]) -> Result<()> {
        self.table.pull(&self.ids, output)
    }

    /// Takes one step of the optimiser.
    pub fn push(&self, gradients: &[f32]) -> Result<()> {
        self.table.push(&self.ids, gradients)
    }

    /// Overwrites the values.
    pub fn set(&self, values: &[f32]) -> Result<()> {
        self.table.set(&self.ids, values)
    }

    /// [`pull`](Self::pull) without the wait.
    pub fn start_pull(&self) -> Result<Pending<Rows>> {
        self.table.start_pull(&self.ids)
    }

    /// [`push`](Self::push) without the wait.
    pub fn start_push(&self, gradients: &[f32]) -> Result<Pending<()>> {
        self.table.start_push(&self.ids, gradients)
    }

    /// [`set`](Self::set) without the wait.
    pub fn start_set(&self, values: &[f32]) -> Result<Pending<()>> {
        self.table.start_set(&self.ids, values)
    }

    /// Sets the learning rate of the later pushes through this handle.
    pub fn set_lr(&self, lr: f64) -> Result<()> {
        self.table.set_lr(lr)
    }

    /// The number of steps that it has taken.
    pub fn count_steps(&self) -> Result<u64> {
        self.table.count_steps()
    }
}
