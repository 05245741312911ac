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
    /// False from the loss of all servers until the worker's next push. Nobody waits for it meanwhile.
    is_known: bool,
}

impl<R> Clock<R> {
    fn may_push(&self) -> bool {
        self.is_known && (!self.is_closed || !self.held.is_empty())
    }
}

pub(super) struct Clocks<R> {
    bound: u64,
    workers: Vec<Clock<R>>,
    /// The highest clock whose worker may go on.
    latest: u64,
}

impl<R> Clocks<R> {
    /// `closed` says for each worker whether it takes no more steps.
    pub fn new(bound: u32, closed: impl Iterator<Item = bool>) -> Self {
        let clock =
            |is_closed| Clock { pushes: 0, held: VecDeque::new(), pending: None, is_closed, is_known: true };
        Self { bound: bound.into(), workers: closed.map(clock).collect(), latest: bound.into() }
    }

    fn slowest(&self) -> Option<u64> {
        self.workers.iter().filter(|clock| clock.may_push()).map(|clock| clock.pushes).min()
    }

    fn update(&mut self) {
        self.latest = self.slowest().map_or(u64::MAX, |slowest| slowest.saturating_add(self.bound));
    }

    /// Takes a worker's own count of its pushes, if its clock is not known.
    pub fn learn(&mut self, worker: usize, pushes: u64) {
        if !self.workers[worker].is_known {
            self.set(worker, Some(pushes));
            self.update();
        }
    }

    pub fn set(&mut self, worker: usize, pushes: Option<u64>) {
        let clock = &mut self.workers[worker];
        (clock.pushes, clock.is_known) = (pushes.unwrap_or(0), pushes.is_some());
    }

    /// Gives the request back if it can be carried out now, and otherwise holds it.
    pub fn admit(&mut self, worker: usize, request: R) -> Option<R> {
        // The last push of a worker that has left may come after the others have gone on. It joins their step.
        if self.workers[worker].is_known && !self.workers[worker].may_push() {
            self.raise(worker, self.slowest().unwrap_or(0));
        }
        if self.workers[worker].held.is_empty() && self.workers[worker].pushes <= self.latest {
            return Some(request);
        }
        self.hold(worker, request);
        None
    }

    pub fn hold(&mut self, worker: usize, request: R) {
        self.workers[worker].held.push_back(request);
    }

    /// Counts a push that has been applied, or that is `pending` until its step is complete.
    pub fn count_push(&mut self, worker: usize, pending: Option<R>) {
        self.workers[worker].pushes += 1;
        self.set_pending(worker, pending);
    }

    pub fn set_pending(&mut self, worker: usize, pending: Option<R>) {
        self.workers[worker].pending = pending;
    }

    pub fn close(&mut self, worker: usize) {
        self.workers[worker].is_closed = true;
    }

    /// Has the others wait for a worker again. One that was closed begins with the step that they are at.
    pub fn reopen(&mut self, worker: usize) {
        let step = self.slowest().or(self.pushes().flatten().max()).unwrap_or(0);
        let clock = &mut self.workers[worker];
        if clock.is_closed || !clock.is_known {
            (clock.pushes, clock.is_closed, clock.is_known) = (clock.pushes.max(step), false, true);
        }
    }

    /// Drops the requests of a dead worker that have not been answered.
    pub fn forget_held(&mut self, worker: usize) {
        self.workers[worker].held.clear();
    }

    pub fn pushes(&self) -> impl Iterator<Item = Option<u64>> {
        self.workers.iter().map(|clock| clock.is_known.then_some(clock.pushes))
    }

    /// Counts the pushes that a worker has got to other servers and not to this one.
    pub fn raise(&mut self, worker: usize, pushes: u64) {
        let clock = &mut self.workers[worker];
        if clock.held.is_empty() {
            (clock.pushes, clock.is_known) = (clock.pushes.max(pushes), true);
        }
    }

    /// The requests that have not been carried out in full, in each worker's order, with whether they are pending.
    pub fn unapplied(&mut self) -> impl Iterator<Item = (&mut R, bool)> {
        self.workers.iter_mut().flat_map(|Clock { pending, held, .. }| {
            pending.iter_mut().map(|push| (push, true)).chain(held.iter_mut().map(|request| (request, false)))
        })
    }

    /// Gives the pending pushes to `apply`, by rank, if they complete a step. Then returns a held request whose turn has come.
    /// After each change, call it until it returns `None`, and carry each request out before the next call.
    pub fn advance(&mut self, apply: impl FnOnce(Pushes<'_, R>)) -> Option<R> {
        self.update();
        let latest = self.latest;
        if self.workers.iter().any(|clock| clock.pending.is_some() && clock.pushes <= latest) {
            apply(Pushes { clocks: self.workers.iter(), latest });
            self.workers
                .iter_mut()
                .filter(|clock| clock.pushes <= latest)
                .for_each(|clock| clock.pending = None);
        }
        self.workers
            .iter_mut()
            .filter(|clock| clock.pushes <= latest)
            .find_map(|clock| clock.held.pop_front())
    }
}

/// The pushes of one synchronous step.
pub(super) struct Pushes<'a, R> {
    clocks: std::slice::Iter<'a, Clock<R>>,
    latest: u64,
}

impl<'a, R> Pushes<'a, R> {
    pub fn iter(self) -> impl Iterator<Item = &'a R> + Clone {
        self.clocks
            .filter(move |clock| clock.pushes <= self.latest)
            .filter_map(|clock| clock.pending.as_ref())
    }
}
