//! Stops every server after the same writes, so that a checkpoint has each push on all servers or on none.
//!
//! Every write goes to all servers, in the order in which its worker made it. So a count for each worker names a set of writes.
//! The servers pause and report their counts, and then each catches up to the highest.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::request::RowsRequest;
use crate::table::support::lock;

#[derive(Default)]
struct Queue {
    held: VecDeque<RowsRequest>,
    writes: u64,
    /// During a pause, the number of writes after which nothing passes.
    limit: Option<u64>,
}

impl Queue {
    fn is_shut(&self) -> bool {
        self.limit.is_some_and(|limit| self.writes >= limit)
    }

    fn release(&mut self, handle: &impl Fn(RowsRequest)) {
        while !self.is_shut()
            && let Some(request) = self.held.pop_front()
        {
            self.writes += u64::from(request.action.is_write());
            handle(request);
        }
    }
}

/// A request is handled under its worker's lock. So once every queue is shut, none is being handled.
pub(super) struct Gate {
    workers: Box<[(Mutex<Queue>, Condvar)]>,
}

impl Gate {
    pub fn new(workers: usize) -> Self {
        Self { workers: (0..workers).map(|_| Default::default()).collect() }
    }

    pub fn pass(&self, request: RowsRequest, handle: impl Fn(RowsRequest)) {
        let (queue, has_shut) = &self.workers[request.worker()];
        let mut queue = lock(queue);
        queue.held.push_back(request);
        queue.release(&handle);
        if queue.is_shut() {
            has_shut.notify_one();
        }
    }

    /// Returns the number of each worker's writes that have passed.
    pub fn pause(&self) -> Vec<u64> {
        let shut = |(queue, _): &(Mutex<Queue>, _)| {
            let queue = &mut *lock(queue);
            *queue.limit.insert(queue.writes)
        };
        self.workers.iter().map(shut).collect()
    }

    /// Lets each worker's writes pass up to its count. The error is a worker whose writes have not all come in time.
    pub fn catch_up(
        &self,
        writes: &[u64],
        patience: Duration,
        handle: impl Fn(RowsRequest),
    ) -> Result<(), usize> {
        let deadline = Instant::now() + patience;
        for (worker, ((queue, has_shut), &limit)) in self.workers.iter().zip(writes).enumerate() {
            let mut queue = lock(queue);
            queue.limit = Some(limit);
            queue.release(&handle);
            let left = deadline.saturating_duration_since(Instant::now());
            let waited = has_shut.wait_timeout_while(queue, left, |queue| !queue.is_shut());
            if waited.unwrap_or_else(PoisonError::into_inner).1.timed_out() {
                return Err(worker);
            }
        }
        Ok(())
    }

    pub fn resume(&self, handle: impl Fn(RowsRequest)) {
        for (queue, _) in &self.workers {
            let mut queue = lock(queue);
            queue.limit = None;
            queue.release(&handle);
        }
    }
}
