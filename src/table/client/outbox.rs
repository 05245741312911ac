//! Sends a worker's requests for rows, to every server in the same order.
//!
//! Where a server has a memory limit, a write must not succeed on some servers and fail on others. So room for its rows is first
//! reserved on all of them, and later requests queue behind it meanwhile.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use super::oneshot::Oneshot;
use super::sender::Sender;
use crate::table::keys::Partition;
use crate::table::layout::Layout;
use crate::table::protocol::Action;
use crate::table::support::lock;
use crate::{Batch, Node, Request, Result};

type Outcome = Arc<Oneshot<Result<Batch<f32>>>>;

pub(super) struct Outgoing {
    pub action: Action,
    pub table: u32,
    pub batch: Batch<f32>,
    pub needs_reservation: bool,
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

/// Requests are sent under its lock.
pub(super) struct Outbox(Mutex<State>);

struct State {
    sender: Sender,
    /// Unless it is empty, its first request waits for its reservation.
    queue: VecDeque<(Outgoing, Outcome)>,
}

impl Outbox {
    pub fn new(node: &Node, partition: Partition) -> Result<Arc<Self>> {
        let sender = Sender::new(node, partition)?;
        Ok(Arc::new(Self(Mutex::new(State { sender, queue: VecDeque::new() }))))
    }

    pub fn open(&self, table: u32, layout: &Layout, clock: u64) {
        lock(&self.0).sender.open(table, layout, clock);
    }

    pub fn send(self: &Arc<Self>, outgoing: Outgoing) -> Result<Ticket> {
        let State { sender, queue } = &mut *lock(&self.0);
        if queue.is_empty() && !outgoing.needs_reservation {
            return sender.request(outgoing.action, outgoing.table, outgoing.batch).map(Ticket::Sent);
        }
        if queue.is_empty() {
            self.reserve(sender, &outgoing)?;
        }
        let outcome = Arc::new(Oneshot::new());
        queue.push_back((outgoing, outcome.clone()));
        Ok(Ticket::Queued(outcome))
    }

    /// Tells the copies that rows have been pulled. Nobody waits for that, and `done` gets the batch back.
    pub fn touch(
        &self,
        table: u32,
        batch: Batch<f32>,
        done: impl FnOnce(Batch<f32>) + Send + 'static,
    ) -> Result<()> {
        lock(&self.0).sender.submit(Action::Touch, table, batch, |_, batch| done(batch))
    }

    fn reserve(self: &Arc<Self>, sender: &mut Sender, write: &Outgoing) -> Result<()> {
        let (outbox, keys) = (self.clone(), Batch { keys: write.batch.keys.clone(), ..Batch::default() });
        sender.submit(Action::Reserve, write.table, keys, move |reserved, _| outbox.go_on(reserved))
    }

    /// Sends the first request, whose reservation has ended, and all others up to the next that needs one.
    fn go_on(self: &Arc<Self>, mut reserved: Result<()>) {
        let (mut state, mut failures) = (lock(&self.0), Vec::new());
        let State { sender, queue } = &mut *state;
        while let Some((outgoing, outcome)) = queue.pop_front() {
            if let Err(error) = send_queued(sender, outgoing, reserved.clone(), outcome.clone()) {
                failures.push((outcome, reserved.err().unwrap_or(error)));
            }
            reserved = match queue.front().filter(|(next, _)| next.needs_reservation) {
                None => Ok(()),
                Some((next, _)) => match self.reserve(sender, next) {
                    Ok(()) => break,
                    failure => failure,
                },
            };
        }
        drop(state);
        failures.into_iter().for_each(|(outcome, error)| outcome.set(Err(error)));
    }
}

/// Sends a request that has been queued. If its reservation has failed, it cancels that on the other servers instead.
fn send_queued(
    sender: &mut Sender,
    outgoing: Outgoing,
    reserved: Result<()>,
    outcome: Outcome,
) -> Result<()> {
    let (action, batch) = match reserved {
        Ok(()) => (outgoing.action, outgoing.batch),
        Err(_) => {
            let keys = (0..sender.partition.servers)
                .flat_map(|rank| [sender.partition.first_key(rank); 2])
                .collect();
            (Action::Reserve, Batch { keys, ..Batch::default() })
        }
    };
    sender.submit(action, outgoing.table, batch, move |sent, batch| {
        outcome.set(reserved.and(sent).map(|()| batch))
    })
}
