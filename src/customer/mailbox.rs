//! All that a node keeps for one app object: its requests, and the messages that wait for it. A mailbox
//! outlives the object, and exists before it if messages come first.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release as Publish};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Instant;

use super::landings::Landings;
use super::lane::Lane;
use super::request::Request;
use super::table::Table;
use crate::error::Error;
use crate::id::NodeId;
use crate::memory::{Hold, Place, Pool, PoolBox, Release};
use crate::sync::{Condvar, Mutex, MutexGuard};
use crate::van::Message;
use crate::wire::frame::Stream;

pub(crate) type Handler = Arc<dyn Fn(Message) + Send + Sync>;

/// A request from a peer.
pub(super) struct Incoming {
    pub message: Message,
    /// Whether its credit has been given back already, because nothing was there to handle it.
    pub is_credited: bool,
}

#[derive(Default)]
pub(super) struct RequestHandlers {
    pub data: Option<Handler>,
    pub command: Option<Handler>,
    /// When the app was made. A command waits a little for the program to set its handler.
    pub claimed: Option<Instant>,
    /// Whether data has arrived, and waits for a handler to be set.
    pub lacks_data_handler: bool,
    /// Whether a handler has called `Finalize`, and so will not get to what is queued.
    pub is_finalizing: bool,
    /// The requests, queued or being handled, that are in line for no receive buffer, and so may read any.
    pub unclaimed: usize,
    /// When a scan for stalls first saw requests wait for an app or a handler.
    pub parked_seen: Option<Instant>,
}

pub(super) enum Completion {
    Callback(PoolBox<Request>),
    /// A reply that is counted once the response handler has seen it.
    Reply(Message),
}

pub(super) struct Mailbox {
    pub stream: Stream,
    pub pool: Arc<Pool>,
    pub table: Mutex<Table>,
    pub retired: Condvar,
    /// Changes whenever a request is retired, for a thread that spins.
    pub retirements: AtomicU64,
    pub requests: Lane<Incoming, RequestHandlers>,
    pub completions: Lane<Completion, Option<Handler>>,
    /// Requests with a callback that has not yet finished.
    pub callbacks_owed: AtomicUsize,
    /// The threads that sleep in `Wait`.
    pub sleepers: AtomicUsize,
    /// Whether the response handler sees every reply, and not only those to commands.
    pub is_bare: AtomicBool,
    pub landings: Landings,
}

impl Mailbox {
    pub fn new(stream: Stream, pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self {
            stream,
            pool,
            table: Mutex::new(Table::default()),
            retired: Condvar::default(),
            retirements: 0.into(),
            requests: Lane::new(),
            completions: Lane::new(),
            callbacks_owed: 0.into(),
            sleepers: 0.into(),
            is_bare: false.into(),
            landings: Landings::default(),
        })
    }

    /// Whether the program waits for one of these requests, in `Wait` or by a callback.
    pub fn is_waited_on(&self) -> bool {
        self.sleepers.load(Relaxed) > 0 || self.callbacks_owed.load(Relaxed) > 0
    }

    pub fn place(self: &Arc<Self>, timestamp: i32, peer: NodeId, len: usize) -> Option<Place> {
        let mut table = self.table.lock();
        let request = table.waiting(timestamp)?;
        let bytes = request.place(peer, len)?;
        request.holds += 1;
        // SAFETY: the room is valid until the request finishes, which the hold prevents. `place` gives out
        // each part's bytes once, and they overlap neither another part's nor input that is still needed.
        Some(unsafe { Place::new(bytes, Hold::counted(self.clone(), timestamp)) })
    }

    pub fn take_reply(&self, mut reply: Message) -> Option<PoolBox<Request>> {
        let timestamp = reply.meta.timestamp;
        let is_placed = reply.take_place().is_some();
        let is_for_handler = reply.meta.command || self.is_bare.load(Relaxed);
        let mut table = self.table.lock();
        let found = table
            .waiting(timestamp)
            .and_then(|request| Some((request.unanswered_part(reply.sender)?, request)));
        if is_for_handler {
            if let Some((index, request)) = found.filter(|(_, request)| request.is_counted()) {
                request.parts[index].is_answered = true;
            }
            drop(table);
            self.complete_later(Completion::Reply(reply));
            return None;
        }
        // A second reply, or one to a request that has failed meanwhile, has nobody to go to.
        let (index, request) = found.filter(|(_, request)| !request.is_counted())?;
        if !request.take_reply(index, reply, is_placed) {
            return None;
        }
        self.count(table, timestamp, 1)
    }

    /// Counts replies, and finishes the request if they were the last.
    fn count<'a>(
        &'a self,
        mut table: MutexGuard<'a, Table>,
        timestamp: i32,
        replies: usize,
    ) -> Option<PoolBox<Request>> {
        let request = table.waiting(timestamp)?;
        request.missing = request.missing.saturating_sub(replies);
        let slot = table.slot(timestamp)?;
        slot.responses = slot.responses.saturating_add(replies as u32);
        self.finish_if_ripe(table, timestamp)
    }

    /// Counts replies to a command or to a bare customer's request.
    pub fn count_handled(&self, timestamp: i32, replies: usize) {
        let mut table = self.table.lock();
        if table.waiting(timestamp).is_some_and(|request| request.is_counted()) {
            self.count(table, timestamp, replies);
        }
    }

    fn finish_if_ripe<'a>(
        &'a self,
        mut table: MutexGuard<'a, Table>,
        timestamp: i32,
    ) -> Option<PoolBox<Request>> {
        let mut request = table.take_if_ripe(timestamp)?;
        if request.has_callback {
            // Under the table's lock, so that callbacks run in the order in which their requests ripened.
            self.complete_later(Completion::Callback(request));
            return None;
        }
        if request.needs_join() {
            drop(table);
            request.join(&self.pool);
            table = self.table.lock();
        }
        self.retire(table, timestamp, request.error.take());
        Some(request)
    }

    fn complete_later(&self, completion: Completion) {
        let mut lane = self.completions.lock();
        // Without an app there is no callback, and no handler for a late reply.
        if lane.thread.is_some() || matches!(completion, Completion::Callback(_)) {
            self.pool.count_growth(lane.queue.push(0, completion));
            self.completions.publish(lane);
        }
    }

    pub fn retire(&self, mut table: MutexGuard<'_, Table>, timestamp: i32, error: Option<Error>) {
        let is_awaited = table.retire(timestamp, error);
        self.retirements.store(self.retirements.load(Acquire) + 1, Publish);
        drop(table);
        if is_awaited {
            self.retired.notify_all();
        }
    }

    /// Fails each request for which `error_for` has an error, and returns the first of those errors.
    pub fn fail(&self, mut error_for: impl FnMut(&Request) -> Option<Error>) -> Option<Error> {
        let mut table = self.table.lock();
        let unfinished = table.all_waiting().filter(|request| request.error.is_none() && request.missing > 0);
        let failed = unfinished.filter_map(|request| {
            request.error = error_for(request);
            Some((request.timestamp, request.error.clone()?))
        });
        let mut failed: Vec<_> = failed.collect();
        drop(table);
        failed.sort_by_key(|&(timestamp, _)| timestamp);
        for &(timestamp, _) in &failed {
            self.finish_if_ripe(self.table.lock(), timestamp);
        }
        failed.into_iter().next().map(|(_, error)| error)
    }
}

impl Release for Mailbox {
    fn release(&self, timestamp: i32) {
        let mut table = self.table.lock();
        table.waiting(timestamp).expect("a request with holds is waiting").holds -= 1;
        self.finish_if_ripe(table, timestamp);
    }
}
