//! Stops every server after the same writes, so that a checkpoint or a copy has each push on all servers or on none.
//!
//! Every write goes to all servers, numbered in the order in which its worker made it. So a [`Position`] for each worker names
//! a set of writes. The servers pause and report their positions, and then each catches up to the furthest. The numbers also
//! show a replacement which of the writes that are sent to it again it has already.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::catalog::Catalog;
use super::request::RowsRequest;
use crate::table::protocol::Position;
use crate::table::support::lock;

/// How long the writes of a worker that has left are waited for. They are here already, unless this server has replaced the
/// one that they went to.
const LEAVERS_WRITES: Duration = Duration::from_secs(1);

struct Queue {
    worker: usize,
    held: VecDeque<RowsRequest>,
    position: Position,
    /// During a pause, the incarnation and the write after which nothing passes.
    limit: Option<(u32, u64)>,
    /// The latest incarnation that is known to be dead, and the latest that the job goes on without.
    lost: u32,
    gone: u32,
}

fn place_of(request: &RowsRequest) -> (u32, u64) {
    (request.origin().map_or(0, |origin| origin.incarnation()), request.number())
}

impl Queue {
    fn may_pass(&self, request: &RowsRequest) -> bool {
        self.limit.is_none_or(|limit| self.position.place() < limit && place_of(request) <= limit)
    }

    fn pass(&mut self, request: RowsRequest, catalog: &Catalog) {
        let (incarnation, number) = place_of(&request);
        self.position.join(Position::first(incarnation));
        if incarnation < self.position.incarnation || self.position.is_lost {
            // Nobody waits for the answer, and the other servers may have gone on without it.
            return;
        }
        if request.action.is_write() && number <= self.position.writes {
            return catalog.executor.acknowledge(&request);
        }
        self.position.writes = self.position.writes.max(number);
        catalog.handle(request);
    }

    fn release(&mut self, catalog: &Catalog) {
        while self.held.front().is_some_and(|next| self.may_pass(next)) {
            let request = self.held.pop_front().expect("it was just seen");
            self.pass(request, catalog);
        }
        if self.limit.is_none() && self.gone >= self.position.incarnation {
            let gone =
                Position { has_gone: true, is_lost: self.lost >= self.gone, ..Position::first(self.gone) };
            self.move_to(gone, catalog);
        }
    }

    /// Takes a position without waiting for its writes.
    fn move_to(&mut self, position: Position, catalog: &Catalog) {
        let before = self.position;
        self.position.join(position);
        if self.position == before {
            return;
        }
        if self.position.is_lost || self.position.incarnation > before.incarnation {
            catalog.forget_requests(self.worker);
        }
        if self.position.has_gone {
            catalog.see_off(self.worker);
        }
    }

    /// The position, with what is known of the worker's death.
    fn report(&self) -> Position {
        Position { is_lost: self.position.is_lost || self.lost >= self.position.incarnation, ..self.position }
    }
}

/// A request is handled under its worker's lock. So once every queue is shut, none is being handled.
pub(super) struct Gate {
    workers: Box<[(Mutex<Queue>, Condvar)]>,
    catalog: Arc<Catalog>,
}

impl Gate {
    /// The first `first_workers` have been in the job from its start. A gate that `is_shut` lets nothing pass until it resumes.
    pub fn new(catalog: Arc<Catalog>, first_workers: usize, is_shut: bool) -> Self {
        let queue = |worker| {
            let position = Position::first(u32::from(worker < first_workers));
            let queue = Queue {
                worker,
                held: VecDeque::new(),
                position,
                limit: is_shut.then_some((0, 0)),
                lost: 0,
                gone: 0,
            };
            (Mutex::new(queue), Condvar::new())
        };
        Self { workers: (0..catalog.workers()).map(queue).collect(), catalog }
    }

    fn change(&self, worker: usize, change: impl FnOnce(&mut Queue)) {
        let (queue, has_moved) = &self.workers[worker];
        let mut queue = lock(queue);
        change(&mut queue);
        queue.release(&self.catalog);
        if queue.limit.is_some() {
            has_moved.notify_one();
        }
    }

    pub fn pass(&self, request: RowsRequest) {
        self.change(request.worker, |queue| queue.held.push_back(request));
    }

    /// Notes the latest of a worker's incarnations that is dead, and the latest that the job goes on without.
    pub fn note_end(&self, worker: usize, lost: u32, gone: u32) {
        self.change(worker, |queue| (queue.lost, queue.gone) = (queue.lost.max(lost), queue.gone.max(gone)));
    }

    pub fn pause(&self) -> Vec<Position> {
        let shut = |(queue, _): &(Mutex<Queue>, _)| {
            let queue = &mut *lock(queue);
            queue.limit = Some(queue.position.place());
            queue.report()
        };
        self.workers.iter().map(shut).collect()
    }

    /// Lets each worker's writes pass up to its position, as far as a dead one's have come. The error is a worker whose writes
    /// have not all come in time.
    pub fn catch_up(&self, positions: &[Position], patience: Duration) -> Result<Vec<Position>, usize> {
        let deadline = Instant::now() + patience;
        let catch_up = |((queue, has_moved), &target): (&(Mutex<Queue>, Condvar), &Position)| {
            let mut queue = lock(queue);
            queue.limit = Some(target.place());
            queue.release(&self.catalog);
            let is_behind = |queue: &mut Queue| queue.position.place() < target.place() && target.writes > 0;
            let is_awaited =
                |queue: &mut Queue| is_behind(queue) && !target.is_lost && queue.lost < target.incarnation;
            let is_owed =
                |queue: &mut Queue| is_awaited(queue) && !target.has_gone && queue.gone < target.incarnation;
            let left = deadline.saturating_duration_since(Instant::now());
            let (queue, waited) =
                has_moved.wait_timeout_while(queue, left, is_owed).unwrap_or_else(PoisonError::into_inner);
            if waited.timed_out() {
                return Err(queue.worker);
            }
            let (mut queue, _) = has_moved
                .wait_timeout_while(queue, LEAVERS_WRITES, is_awaited)
                .unwrap_or_else(PoisonError::into_inner);
            let is_lost = target.is_lost || is_behind(&mut queue);
            queue.move_to(Position { is_lost, ..target }, &self.catalog);
            Ok(queue.position)
        };
        self.workers.iter().zip(positions).map(catch_up).collect()
    }

    /// During a pause, has a worker go on from a position, whose writes this server has got in another way.
    pub fn place(&self, worker: usize, position: Position) {
        let queue = &mut *lock(&self.workers[worker].0);
        queue.position.join(position);
        queue.limit = Some(queue.position.place());
    }

    pub fn resume(&self) {
        (0..self.workers.len()).for_each(|worker| self.change(worker, |queue| queue.limit = None));
    }
}
