//! All that a node keeps for one app object: its requests, and the messages that wait for it. An endpoint
//! exists before the object if messages come first, and outlives it while any wait.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release as Publish};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::backpressure::Backpressure;
use super::dispatch::{Completion, CompletionQueue, RequestQueue};
use super::receive_buffers::ReceiveBuffers;
use super::request::{KeptMessage, Replay, Request, Table};
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::base::reclaim;
use crate::base::sync::{Condvar, Mutex, MutexGuard};
use crate::memory::PoolBox;
use crate::message::{Hold, Message, NodeMemory, OutputBuffer, Release};
use crate::wire::control::{Holder, Incarnation};
use crate::wire::frame::{KEYS, Stream};

/// Threads share a wait queue only if their requests are a multiple of this apart.
const WAIT_QUEUES: usize = 1024;

pub(super) struct Endpoint {
    pub stream: Stream,
    pub memory: NodeMemory,
    pub table: Mutex<Table>,
    /// By timestamp, so that a request that finishes wakes only the threads that wait for it.
    retired: [Condvar; WAIT_QUEUES],
    /// Changes whenever a request is retired, for a thread that spins.
    pub retirements: AtomicU64,
    pub requests: RequestQueue,
    pub completions: CompletionQueue,
    /// The threads that sleep in `Wait`.
    sleepers: AtomicUsize,
    /// Whether the response handler sees every reply, and not only those to commands.
    pub is_bare: AtomicBool,
    pub receive_buffers: ReceiveBuffers,
    pub backpressure: Backpressure,
}

/// A request that has left the table. Dropping this does what is left, which may run the program's code.
pub(crate) struct Finished {
    request: Option<PoolBox<Request>>,
    /// Its endpoint, if it is still to be joined and retired.
    unretired: Option<Arc<Endpoint>>,
}

impl Drop for Finished {
    #[inline]
    fn drop(&mut self) {
        let (Some(mut request), unretired) = (self.request.take(), self.unretired.take()) else { return };
        reclaim::run(move || {
            if let Some(endpoint) = unretired {
                request.join(&endpoint.memory);
                endpoint.retire(request.timestamp, request.error.take());
            }
            drop(request);
        });
    }
}

impl Endpoint {
    pub fn new(stream: Stream, memory: NodeMemory, first_timestamp: i32) -> Arc<Self> {
        Arc::new(Self {
            stream,
            memory,
            table: Mutex::new(Table::starting_at(first_timestamp)),
            retired: std::array::from_fn(|_| Condvar::default()),
            retirements: 0.into(),
            requests: RequestQueue::default(),
            completions: CompletionQueue::default(),
            sleepers: 0.into(),
            is_bare: false.into(),
            receive_buffers: ReceiveBuffers::default(),
            backpressure: Backpressure::default(),
        })
    }

    /// Whether the program waits for one of these requests, in `Wait` or by a callback.
    pub fn is_waited_on(&self) -> bool {
        self.sleepers.load(Relaxed) > 0 || self.completions.owes_callbacks()
    }

    /// Whether the calling thread is in one of this app's handlers or callbacks.
    pub fn is_calling(&self) -> bool {
        self.requests.queue.is_current() || self.completions.queue.is_current()
    }

    /// The part of a request's output that a reply's values may be written to as they arrive.
    pub fn output_buffer(self: &Arc<Self>, timestamp: i32, peer: NodeId, len: usize) -> Option<OutputBuffer> {
        let mut table = self.table.lock();
        let request = table.waiting(timestamp)?;
        let bytes = request.output_for(peer, len)?;
        request.holds += 1;
        // SAFETY: the output is valid until the request finishes, which the hold prevents. `output_for` gives out
        // each part's bytes once, and they overlap neither another part's nor input that is still needed.
        Some(unsafe { OutputBuffer::new(bytes, Hold::counted(self.clone(), timestamp)) })
    }

    pub fn take_reply(self: &Arc<Self>, mut reply: Message) -> Option<Finished> {
        let timestamp = reply.meta.timestamp;
        let is_in_output = reply.take_output().is_some();
        let is_rejection = reply.meta.error;
        let is_for_handler = !is_rejection && (reply.meta.command || self.is_bare.load(Relaxed));
        let mut table = self.table.lock();
        let found = table
            .waiting(timestamp)
            .and_then(|request| Some((request.unanswered_part(reply.sender)?, request)));
        if is_for_handler {
            if let Some((index, request)) = found.filter(|(_, request)| request.is_counted()) {
                request.parts[index].is_answered = true;
            }
            drop(table);
            self.completions.push(&self.memory.pool, Completion::Reply(reply));
            return None;
        }
        // A second reply, or one to a request that has failed meanwhile, has nobody to go to.
        let (index, request) = found.filter(|(_, request)| is_rejection || !request.is_counted())?;
        if !request.take_reply(index, reply, is_in_output) {
            return None;
        }
        self.count(table, timestamp, 1)
    }

    /// Counts replies, and finishes the request if they were the last.
    fn count(
        self: &Arc<Self>,
        mut table: MutexGuard<'_, Table>,
        timestamp: i32,
        replies: usize,
    ) -> Option<Finished> {
        let request = table.waiting(timestamp)?;
        request.missing = request.missing.saturating_sub(replies);
        let slot = table.slot(timestamp)?;
        slot.responses = slot.responses.saturating_add(replies as u32);
        self.finish_if_done(table, timestamp)
    }

    /// Counts replies to a command or to a bare customer's request.
    pub fn count_handled(self: &Arc<Self>, timestamp: i32, replies: usize) {
        let mut table = self.table.lock();
        if table.waiting(timestamp).is_some_and(|request| request.is_counted()) {
            self.count(table, timestamp, replies);
        }
    }

    fn finish_if_done(
        self: &Arc<Self>,
        mut table: MutexGuard<'_, Table>,
        timestamp: i32,
    ) -> Option<Finished> {
        let mut request = table.take_if_done(timestamp)?;
        if request.has_callback {
            // Under the table's lock, so that callbacks run in the order in which their requests finished.
            self.completions.push(&self.memory.pool, Completion::Callback(request));
            return None;
        }
        // The caller may hold a link's lock. A thread that is woken under it could take this one's core.
        if request.needs_join() || table.slot(timestamp).is_some_and(|slot| slot.is_awaited) {
            drop(table);
            return Some(Finished { request: Some(request), unretired: Some(self.clone()) });
        }
        self.retire_in(table, timestamp, request.error.take());
        Some(Finished { request: Some(request), unretired: None })
    }

    fn wait_queue(&self, timestamp: i32) -> &Condvar {
        &self.retired[timestamp as usize % WAIT_QUEUES]
    }

    /// Sleeps until a request has been retired.
    pub fn await_retirement(&self, timestamp: i32) -> MutexGuard<'_, Table> {
        let mut table = self.table.lock();
        self.sleepers.fetch_add(1, Relaxed);
        while let Some(slot) = table.busy_slot(timestamp) {
            slot.is_awaited = true;
            table = self.wait_queue(timestamp).wait(table);
        }
        self.sleepers.fetch_sub(1, Relaxed);
        table
    }

    pub fn retire(&self, timestamp: i32, error: Option<Error>) {
        self.retire_in(self.table.lock(), timestamp, error);
    }

    fn retire_in(&self, mut table: MutexGuard<'_, Table>, timestamp: i32, error: Option<Error>) {
        let is_awaited = table.retire(timestamp, error);
        self.retirements.store(self.retirements.load(Acquire) + 1, Publish);
        drop(table);
        if is_awaited {
            self.wait_queue(timestamp).notify_all();
        }
    }

    /// Fails each request for which `error_for` has an error, and returns the first of those errors.
    pub fn fail(self: &Arc<Self>, mut error_for: impl FnMut(&Request) -> Option<Error>) -> Option<Error> {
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
            self.finish_if_done(self.table.lock(), timestamp);
        }
        failed.into_iter().next().map(|(_, error)| error)
    }

    /// Ends one of the holds on a request's memory.
    pub fn end_hold(self: &Arc<Self>, timestamp: i32) {
        let mut table = self.table.lock();
        let request = table.held(timestamp);
        request.holds -= 1;
        if let Some(inputs) = request.detach_inputs() {
            drop(table);
            drop(inputs);
            return self.end_hold(timestamp);
        }
        self.finish_if_done(table, timestamp);
    }

    /// Fills the values of a request that is sent as a permuted copy, unless an earlier message of it has done so. The
    /// caller keeps the message whose keys are at these addresses, and with it the request.
    pub fn gather(&self, timestamp: i32, keys: Range<usize>) -> Result<()> {
        let mut table = self.table.lock();
        // A message of `Van::Send` may have the timestamp of another request.
        let request = table.waiting(timestamp).filter(|request| {
            request.gather.is_some() && request.parts.iter().any(|part| part.input[KEYS] == keys)
        });
        let Some(mut gather) = request.and_then(|request| request.gather.take()) else { return Ok(()) };
        drop(table);
        let result = gather(&self.memory);
        if result.is_err() {
            // The request's other messages must not go out unfilled either.
            self.table.lock().held(timestamp).gather = Some(gather);
        }
        result
    }

    /// Keeps a message of a request on which the caller has a hold. Returns the process to send it to, which is the
    /// `current` one, or `None` while the peer is being replaced.
    pub fn keep(
        &self,
        peer: NodeId,
        mut kept: PoolBox<KeptMessage>,
        current: impl FnOnce() -> Incarnation,
    ) -> Option<Incarnation> {
        let mut table = self.table.lock();
        let addressee = if table.renewing == Some(peer) { None } else { Some(current()) };
        table.messages_kept += 1;
        kept.number = table.messages_kept;
        kept.meta.incarnation = addressee.unwrap_or(0);
        let parts = &mut table.held(kept.meta.timestamp).parts;
        if let Some(part) = parts.iter_mut().find(|part| part.peer == peer && part.kept.is_none()) {
            part.kept = Some(kept);
        }
        addressee
    }

    /// The kept messages that this process lacks, in order. Once there are none, new ones go straight to it.
    pub fn take_unanswered(self: &Arc<Self>, peer: Holder) -> Vec<Replay> {
        let (mut table, mut messages) = (self.table.lock(), Vec::new());
        for request in table.all_waiting().filter(|request| request.error.is_none()) {
            for part in request.parts.iter_mut().filter(|part| part.peer == peer.id && !part.is_answered) {
                let Some(kept) = part.kept.as_mut().filter(|kept| kept.meta.incarnation < peer.incarnation)
                else {
                    continue;
                };
                part.reply_bytes = None;
                request.holds += 1;
                let hold = Hold::counted(self.clone(), request.timestamp);
                // SAFETY: the hold is one on the request that has this part.
                messages.push(unsafe { kept.resend_to(peer.incarnation, hold) });
            }
        }
        if messages.is_empty() {
            table.renewing = None;
        }
        drop(table);
        messages.sort_by_key(|message| message.number);
        messages
    }
}

impl Release for Endpoint {
    fn release(self: Arc<Self>, timestamp: i32) {
        self.end_hold(timestamp);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::customer::request::{Part, Purpose, Task};
    use crate::memory::Few;
    use crate::message::Payload;
    use crate::wire::frame::Meta;

    struct Joins(Arc<AtomicBool>);

    impl Task for Joins {
        fn join(&mut self, _: &NodeMemory, _: &mut [Part]) -> Result<()> {
            self.0.store(true, Relaxed);
            Ok(())
        }
    }

    /// A link is locked while it delivers, and drops the result afterwards.
    #[test]
    fn a_pull_is_joined_only_after_its_last_reply_has_been_delivered() {
        let (memory, peer, has_joined) = (NodeMemory::new(), NodeId::SCHEDULER, Arc::<AtomicBool>::default());
        let (endpoint, nothing) = (Endpoint::new(Stream::default(), memory.clone(), 0), Payload::EMPTY);
        let purpose = Purpose::Data { push: false, pull: true, first_key: None, keys: 0 };
        let parts = Few::One(Some(Part::new(peer, nothing.content())));
        let request = Request::new(&memory, purpose, parts, None, false, Joins(has_joined.clone())).unwrap();
        let (timestamp, _) = endpoint.table.lock().insert(request);

        let reply = Message::copy_of(&memory, peer, Meta { timestamp, ..Meta::default() }, nothing.content());
        let finished = endpoint.take_reply(reply.unwrap());
        assert!(!has_joined.load(Relaxed) && endpoint.table.lock().busy() == 1);
        drop(finished);
        assert!(has_joined.load(Relaxed) && endpoint.table.lock().busy() == 0);
    }
}
