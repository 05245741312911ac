//! Sends a worker's requests for rows, to every server in the same order.
//!
//! Where a server has a memory limit, a write must not succeed on some servers and fail on others. So room for its rows is first
//! reserved on all of them, and later requests queue behind it meanwhile.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use super::oneshot::Oneshot;
use crate::table::keys::Partition;
use crate::table::protocol::{Action, ROWS_APP};
use crate::table::support::lock;
use crate::{Batch, Node, Operation, Request, Result, Worker};

type Outcome = Arc<Oneshot<Result<Batch<f32>>>>;

pub(super) struct Outgoing {
    pub action: Action,
    pub table: u32,
    pub batch: Batch<f32>,
    pub needs_reservation: bool,
}

impl Outgoing {
    fn operation(&self) -> Operation {
        if self.action.is_read() { Operation::Pull } else { Operation::Push }
    }
}

/// A request that has been handed to the outbox.
pub(super) enum Ticket {
    Sent(Request<Batch<f32>>),
    Queued(Outcome),
}

impl Ticket {
    pub fn wait_timeout(&self, limit: Duration) -> bool {
        match self {
            Self::Sent(request) => request.wait_timeout(limit),
            Self::Queued(outcome) => outcome.wait_timeout(limit),
        }
    }

    pub fn poll_finished(&self, waker: &Waker) -> bool {
        match self {
            Self::Sent(request) => request.poll_finished(waker),
            Self::Queued(outcome) => outcome.poll(waker),
        }
    }

    pub fn wait(self) -> Result<Batch<f32>> {
        match self {
            Self::Sent(request) => request.wait(),
            Self::Queued(outcome) => outcome.take(),
        }
    }
}

pub(super) struct Outbox {
    worker: Worker<f32>,
    partition: Partition,
    /// Unless it is empty, its first request waits for its reservation. Requests are sent under this lock.
    queue: Mutex<VecDeque<(Outgoing, Outcome)>>,
}

impl Outbox {
    pub fn new(node: &Node, partition: Partition) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { worker: Worker::new(node, ROWS_APP, 0)?, partition, queue: Mutex::default() }))
    }

    pub fn send(self: &Arc<Self>, outgoing: Outgoing) -> Result<Ticket> {
        let mut queue = lock(&self.queue);
        if queue.is_empty() && !outgoing.needs_reservation {
            let (operation, options) = (outgoing.operation(), outgoing.action.on(outgoing.table));
            return self.worker.request(operation, outgoing.batch, options).map(Ticket::Sent);
        }
        if queue.is_empty() {
            self.reserve(&outgoing)?;
        }
        let outcome = Arc::new(Oneshot::new());
        queue.push_back((outgoing, outcome.clone()));
        Ok(Ticket::Queued(outcome))
    }

    fn reserve(self: &Arc<Self>, write: &Outgoing) -> Result<()> {
        let (outbox, keys) = (self.clone(), Batch { keys: write.batch.keys.clone(), ..Batch::default() });
        let done = move |reserved, _| outbox.go_on(reserved);
        self.worker.submit(Operation::Push, keys, Action::Reserve.on(write.table), done).map(drop)
    }

    /// Sends a request that has been queued. If its reservation has failed, it cancels that on the other servers instead.
    fn send_queued(&self, outgoing: Outgoing, reserved: Result<()>, outcome: Outcome) -> Result<i32> {
        let (operation, options, batch) = match reserved {
            Ok(()) => (outgoing.operation(), outgoing.action.on(outgoing.table), outgoing.batch),
            Err(_) => {
                let keys = (0..self.partition.servers).map(|rank| self.partition.first_key(rank)).collect();
                (Operation::Push, Action::Reserve.on(outgoing.table), Batch { keys, ..Batch::default() })
            }
        };
        self.worker.submit(operation, batch, options, move |sent, batch| {
            outcome.set(reserved.and(sent).map(|()| batch))
        })
    }

    /// Sends the first request, whose reservation has ended, and all others up to the next that needs one.
    fn go_on(self: &Arc<Self>, mut reserved: Result<()>) {
        let (mut queue, mut failures) = (lock(&self.queue), Vec::new());
        while let Some((outgoing, outcome)) = queue.pop_front() {
            if let Err(error) = self.send_queued(outgoing, reserved.clone(), outcome.clone()) {
                failures.push((outcome, reserved.err().unwrap_or(error)));
            }
            reserved = match queue.front().filter(|(next, _)| next.needs_reservation) {
                None => Ok(()),
                Some((next, _)) => match self.reserve(next) {
                    Ok(()) => break,
                    failure => failure,
                },
            };
        }
        drop(queue);
        failures.into_iter().for_each(|(outcome, error)| outcome.set(Err(error)));
    }
}
