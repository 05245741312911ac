//! Bounds how far a worker may run ahead on one table.
//!
//! A worker's clock is the number of its pushes. Its next request waits until no worker's clock is more than the bound behind.
//! Every server gets every push, so all of them reach the same verdicts from the same requests, in whatever order those come.

use std::collections::VecDeque;

struct Clock<R> {
    pushes: u64,
    /// The requests that wait, in the order in which they were made.
    held: VecDeque<R>,
    /// With a bound of 0, the push that waits for the rest of its step.
    pending: Option<R>,
    is_closed: bool,
}

pub(super) struct Clocks<R> {
    bound: u64,
    workers: Vec<Clock<R>>,
    /// The lowest clock of the workers that may still push.
    slowest: u64,
}

impl<R> Clocks<R> {
    /// `closed` says for each worker whether it takes no more steps.
    pub fn new(bound: u32, closed: &[bool]) -> Self {
        let clock = |&is_closed| Clock { pushes: 0, held: VecDeque::new(), pending: None, is_closed };
        Self { bound: bound.into(), workers: closed.iter().map(clock).collect(), slowest: 0 }
    }

    fn is_in_time(&self, clock: &Clock<R>) -> bool {
        clock.pushes <= self.slowest.saturating_add(self.bound)
    }

    /// Gives the request back if it can be carried out now, and otherwise holds it.
    pub fn admit(&mut self, worker: usize, request: R) -> Option<R> {
        if self.workers[worker].held.is_empty() && self.is_in_time(&self.workers[worker]) {
            return Some(request);
        }
        self.workers[worker].held.push_back(request);
        None
    }

    /// Counts a push that has been applied, or that is `pending` until its step is complete.
    pub fn count_push(&mut self, worker: usize, pending: Option<R>) {
        let clock = &mut self.workers[worker];
        (clock.pushes, clock.pending) = (clock.pushes + 1, pending);
    }

    pub fn close(&mut self, worker: usize) {
        self.workers[worker].is_closed = true;
    }

    /// Gives the pending pushes to `apply`, by rank, if they complete a step. Then returns a held request whose turn has come.
    /// After each change, call it until it returns `None`, and carry each request out before the next call.
    pub fn advance(&mut self, apply: impl FnOnce(Pushes<'_, R>)) -> Option<R> {
        let active = self.workers.iter().filter(|clock| !clock.is_closed || !clock.held.is_empty());
        self.slowest = active.map(|clock| clock.pushes).min().unwrap_or(u64::MAX);
        if self.workers.iter().any(|clock| clock.pending.is_some() && self.is_in_time(clock)) {
            apply(Pushes(self.workers.iter()));
            self.workers.iter_mut().for_each(|clock| clock.pending = None);
        }
        let worker =
            self.workers.iter().position(|clock| !clock.held.is_empty() && self.is_in_time(clock))?;
        self.workers[worker].held.pop_front()
    }
}

/// The pushes of one synchronous step.
pub(super) struct Pushes<'a, R>(std::slice::Iter<'a, Clock<R>>);

impl<'a, R> Pushes<'a, R> {
    pub fn iter(self) -> impl Iterator<Item = &'a R> + Clone {
        self.0.filter_map(|clock| clock.pending.as_ref())
    }
}
