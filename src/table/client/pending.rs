//! A table's request that is under way, and the rows that a pull brings.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::outbox::Ticket;
use crate::table::grouping::Grouping;
use crate::table::recycler::{Buffer, Recycled};
use crate::table::support::misuse;
use crate::{Batch, Result};

/// The memory of one request.
#[derive(Default)]
pub(super) struct Scratch {
    pub grouping: Grouping,
    /// The request has it while it is under way.
    pub batch: Batch<f32>,
    pub dim: usize,
    /// The number of values that the caller has asked for, with repeats.
    pub values: usize,
}

impl Buffer for Scratch {
    fn bytes(&self) -> usize {
        self.grouping.bytes() + self.batch.keys.bytes() + self.batch.vals.bytes()
    }
}

/// What a pull has brought. It has each distinct row once.
pub struct Rows(Recycled<Scratch>);

impl Rows {
    /// The number of values that [`copy_to`](Self::copy_to) writes.
    pub fn value_count(&self) -> usize {
        self.0.values
    }

    /// Writes a row for each id that was asked for, in their order.
    ///
    /// # Errors
    ///
    /// If `output` has another length.
    pub fn copy_to(&self, output: &mut [f32]) -> Result<()> {
        let Scratch { grouping, batch, dim, values } = &*self.0;
        if output.len() != *values {
            return Err(misuse(format_args!(
                "the pull has {values} values, and its output {}",
                output.len()
            )));
        }
        grouping.scatter(&batch.vals, *dim, output);
        Ok(())
    }

    pub(super) fn new(scratch: Recycled<Scratch>) -> Self {
        Self(scratch)
    }
}

/// A request to a table that is under way. It is a future, and a thread can also [wait](Self::wait) for it. Dropping it does not
/// cancel the request.
#[must_use = "only its result says whether the request has succeeded"]
pub struct Pending<T> {
    /// `None` once it has completed as a future.
    parts: Option<(Ticket, Recycled<Scratch>)>,
    result_of: fn(Recycled<Scratch>) -> T,
}

impl<T> Pending<T> {
    pub(super) fn new(
        ticket: Ticket,
        scratch: Recycled<Scratch>,
        result_of: fn(Recycled<Scratch>) -> T,
    ) -> Self {
        Self { parts: Some((ticket, scratch)), result_of }
    }

    /// Blocks until the request has finished, but no longer than `limit`. Returns whether it has, with or without success.
    pub fn wait_timeout(&self, limit: Duration) -> bool {
        self.parts.as_ref().is_none_or(|(ticket, _)| ticket.wait_timeout(limit))
    }

    /// Returns whether the request has finished. If not, its end wakes `waker`, in place of an earlier one.
    pub fn poll_finished(&self, waker: &Waker) -> bool {
        self.parts.as_ref().is_none_or(|(ticket, _)| ticket.poll_finished(waker))
    }

    /// Blocks until the request has finished.
    ///
    /// # Errors
    ///
    /// If a server has rejected it, or the job has failed.
    pub fn wait(mut self) -> Result<T> {
        self.finish()
    }

    fn finish(&mut self) -> Result<T> {
        let (ticket, mut scratch) = self.parts.take().expect("a future is not polled after it has completed");
        scratch.batch = ticket.wait()?;
        Ok((self.result_of)(scratch))
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        if self.poll_finished(context.waker()) { Poll::Ready(self.get_mut().finish()) } else { Poll::Pending }
    }
}
