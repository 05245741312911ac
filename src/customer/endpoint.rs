//! All that a node keeps for one app object: its requests, and the messages that wait for it. An endpoint
//! exists before the object if messages come first, and outlives it while any wait.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release as Publish};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::Waker;
use std::time::Instant;

use super::backpressure::Backpressure;
use super::dispatch::{Completion, CompletionQueue, RequestQueue};
use super::receive_buffers::ReceiveBuffers;
use super::request::{
    Done, KeptMessage, Outcome, Part, Pending, Purpose, Replay, SlotState, Succeeded, Table, Task,
};
use crate::backend::{SmallBatch, SpentList};
use crate::base::branch::cold_path;
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::base::reclaim;
use crate::base::sync::{Condvar, Mutex, MutexGuard};
use crate::base::sys::CachePadded;
use crate::memory::{Place, PoolBox};
use crate::message::{Hold, Message, NodeMemory, OutputBuffer, Release};
use crate::wire::control::{Holder, Incarnation};
use crate::wire::frame::{KEYS, Meta, SECTIONS, Stream};

/// Threads share a wait queue only if their requests are a multiple of this apart.
const WAIT_QUEUES: usize = 1024;

pub(super) struct Endpoint {
    pub stream: Stream,
    pub memory: NodeMemory,
    pub table: CachePadded<Mutex<Table>>,
    pub succeeded: Arc<Succeeded>,
    /// By timestamp, so that a request that finishes wakes only the threads that wait for it.
    retired: [Condvar; WAIT_QUEUES],
    /// Changes whenever a request is retired, for a thread that spins.
    pub retirements: CachePadded<AtomicU64>,
    pub requests: RequestQueue,
    pub completions: CompletionQueue,
    /// The threads that sleep in `Wait`, and the futures that wait.
    pub waiters: AtomicUsize,
    /// Whether the response handler sees every reply, and not only those to commands.
    pub is_bare: AtomicBool,
    /// Whether a replacement also gets the unfinished pushes that its predecessor had answered.
    pub repeats_pushes: AtomicBool,
    pub receive_buffers: ReceiveBuffers,
    pub backpressure: Backpressure,
}

/// A request that has left the table. Dropping this does what is left, which may run the program's code.
pub(crate) struct Finished(Option<Rest>);

enum Rest {
    /// That of a request which has been retired.
    Task(PoolBox<dyn Task>),
    Retired(Done),
    /// It is still to be joined and retired.
    Unretired(Done, Arc<Endpoint>),
}

impl Drop for Finished {
    #[inline]
    fn drop(&mut self) {
        match self.0.take() {
            Some(Rest::Task(task)) => reclaim::run(move || drop(task)),
            Some(Rest::Retired(done)) => reclaim::run(move || drop(done)),
            Some(Rest::Unretired(mut done, endpoint)) => reclaim::run(move || {
                let result = done.join(&endpoint.memory);
                endpoint.retire(endpoint.table.lock(), done.timestamp(), result.err());
            }),
            None => {}
        }
    }
}

impl Endpoint {
    pub fn new(stream: Stream, memory: NodeMemory, first_timestamp: i32) -> Arc<Self> {
        let table = Table::starting_at(first_timestamp);
        Arc::new(Self {
            stream,
            memory,
            succeeded: table.succeeded(),
            table: CachePadded(Mutex::new(table)),
            retired: std::array::from_fn(|_| Condvar::default()),
            retirements: Default::default(),
            requests: RequestQueue::default(),
            completions: CompletionQueue::default(),
            waiters: 0.into(),
            is_bare: false.into(),
            repeats_pushes: false.into(),
            receive_buffers: ReceiveBuffers::default(),
            backpressure: Backpressure::default(),
        })
    }

    /// Whether the program waits for one of these requests, in `Wait` or by a callback.
    pub fn is_waited_on(&self) -> bool {
        self.waiters.load(Relaxed) > 0 || self.completions.owes_callbacks()
    }

    /// Whether the calling thread is in one of this app's handlers or callbacks.
    pub fn is_calling(&self) -> bool {
        self.requests.queue.is_current() || self.completions.queue.is_current()
    }

    /// The part of a request's output that a reply's values may be written to as they arrive.
    pub fn output_buffer(
        self: &Arc<Self>,
        timestamp: i32,
        peer: NodeId,
        sizes: [usize; SECTIONS],
    ) -> Option<OutputBuffer> {
        let mut table = self.table.lock();
        let request = table.waiting(timestamp)?;
        let bytes = request.output_for(peer, sizes)?;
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
        if !is_for_handler
            && let Some(slot) = table.slot(timestamp)
            && let SlotState::Single(single) = &slot.state
            && single.server == reply.sender
        {
            let outcome = if single.pulls || is_rejection {
                let part = Place::new(&self.memory.pool).map(|place| place.fill(single.answered_by(reply)));
                part.map_or_else(Outcome::Failed, Outcome::Answered)
            } else {
                Outcome::Succeeded
            };
            let single = slot.take_answered();
            return self.finish(table, Done::Single { timestamp, single, outcome });
        }
        if is_for_handler {
            return self.queue_for_handler(table, reply);
        }
        // A second reply, or one to a request that has failed meanwhile, has nobody to go to.
        let request = table.waiting(timestamp).filter(|request| is_rejection || !request.is_counted())?;
        let index = request.unanswered_part(reply.sender)?;
        if !request.take_reply(index, reply, is_in_output) {
            return None;
        }
        self.count(table, timestamp, 1)
    }

    fn queue_for_handler(
        self: &Arc<Self>,
        mut table: MutexGuard<'_, Table>,
        reply: Message,
    ) -> Option<Finished> {
        let (timestamp, sender) = (reply.meta.timestamp, reply.sender);
        let reply = match PoolBox::new(&self.memory.pool, reply) {
            Ok(reply) => reply,
            Err(error) => return table.fail(timestamp, error)?.and_then(|done| self.finish(table, done)),
        };
        if let Some(request) = table.waiting(timestamp).filter(|request| request.is_counted())
            && let Some(index) = request.unanswered_part(sender)
        {
            request.parts[index].is_answered = true;
        }
        drop(table);
        self.completions.push_reply(&self.memory.pool, reply);
        None
    }

    /// Takes the replies to requests of a single server off the front of a batch, under one lock. It stops at one that
    /// needs more than a copy, such as a rejection, or a thread to be woken.
    #[inline]
    pub fn take_replies(&self, batch: &mut SmallBatch<'_>, spent: &mut SpentList<Finished>) {
        // A reply that is still to be joined must not overwrite a later one with the same output.
        let is_unjoined = |finished: &Finished| matches!(finished.0, Some(Rest::Unretired(..)));
        if self.is_bare.load(Relaxed) || spent.iter().any(is_unjoined) {
            return;
        }
        let mut table = self.table.lock();
        let mut callbacks = self.completions.appender(&self.memory.pool);
        let (mut succeeded, busy) = (self.succeeded.get(), table.busy());
        while !spent.is_full()
            && let Some(reply) = batch.peek()
            && let meta @ Meta { request: false, command: false, error: false, timestamp, .. } = reply.meta()
            && meta.stream == self.stream
            && let Some(slot) = table.slot(timestamp)
            && let SlotState::Single(single) = &mut slot.state
            && single.server == batch.sender.id
        {
            if single.has_callback {
                single.prefetch_task();
                // A callback finds its own values in the output, even if later pulls have the same one.
                let copy = if single.pulls { Some(batch.message(&self.memory, reply)) } else { None };
                let Ok(copy) = copy.transpose() else { break };
                batch.take(reply);
                let single = slot.take_answered();
                callbacks.push_with(
                    #[inline(always)]
                    move || Completion::Single(timestamp, single, copy),
                );
            } else if !slot.is_awaited && (!single.pulls || single.take_exact(reply.header, reply.sections()))
            {
                batch.take(reply);
                if let Some(task) = single.task.take() {
                    spent.push(Finished(Some(Rest::Task(task))));
                }
                slot.responses += 1;
                table.free(timestamp, &mut succeeded);
            } else {
                cold_path();
                break;
            }
        }
        if table.busy() < busy {
            table.show_succeeded(succeeded);
            self.note_retirement();
        }
        // The callback thread may be woken next, and needs this lock.
        drop(table);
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
        let request = table.take_if_done(timestamp)?;
        self.finish(table, Done::Request(request))
    }

    fn finish(self: &Arc<Self>, mut table: MutexGuard<'_, Table>, done: Done) -> Option<Finished> {
        if done.has_callback() {
            // Under the table's lock, so that callbacks run in the order in which their requests finished.
            let mut callbacks = self.completions.appender(&self.memory.pool);
            callbacks.push(Completion::Callback(done));
            drop(table);
            return None;
        }
        // The caller may hold a link's lock. A thread that is woken under it could take this one's core.
        let is_awaited = table.slot(done.timestamp()).is_some_and(|slot| slot.is_awaited);
        let Some(result) = done.result().filter(|_| !is_awaited) else {
            return Some(Finished(Some(Rest::Unretired(done, self.clone()))));
        };
        self.retire_in(&mut table, done.timestamp(), result.err());
        Some(Finished(Some(Rest::Retired(done))))
    }

    fn wait_queue(&self, timestamp: i32) -> &Condvar {
        &self.retired[timestamp as usize % WAIT_QUEUES]
    }

    /// Sleeps until a request has been retired, or until the deadline.
    pub fn await_retirement(&self, timestamp: i32, deadline: Option<Instant>) -> MutexGuard<'_, Table> {
        let mut table = self.table.lock();
        self.waiters.fetch_add(1, Relaxed);
        while let Some(slot) = table.busy_slot(timestamp) {
            slot.is_awaited = true;
            table = match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
                None => self.wait_queue(timestamp).wait(table),
                Some(Some(left)) => self.wait_queue(timestamp).wait_for(table, left),
                Some(None) => break,
            };
        }
        self.waiters.fetch_sub(1, Relaxed);
        table
    }

    /// Returns false if the request has been retired already.
    pub fn wake_on_retirement(&self, timestamp: i32, waker: Waker) -> bool {
        let mut table = self.table.lock();
        let Some(slot) = table.busy_slot(timestamp) else { return false };
        slot.is_awaited = true;
        // A waker is the program's code, so it is dropped after the lock.
        let _replaced = table.wakers.insert(timestamp, waker);
        drop(table);
        true
    }

    #[inline(always)]
    pub fn retire(&self, mut table: MutexGuard<'_, Table>, timestamp: i32, error: Option<Error>) {
        if self.retire_in(&mut table, timestamp, error) {
            self.wake_waiters(table, timestamp);
        }
    }

    fn wake_waiters(&self, mut table: MutexGuard<'_, Table>, timestamp: i32) {
        let waker = if table.wakers.is_empty() { None } else { table.wakers.remove(&timestamp) };
        drop(table);
        self.wait_queue(timestamp).notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Returns whether a thread sleeps until then.
    #[inline(always)]
    fn retire_in(&self, table: &mut Table, timestamp: i32, error: Option<Error>) -> bool {
        let is_awaited = table.retire(timestamp, error);
        self.note_retirement();
        is_awaited
    }

    /// The caller holds the table's lock.
    #[inline(always)]
    fn note_retirement(&self) {
        self.retirements.store(self.retirements.load(Relaxed) + 1, Publish);
    }

    /// Fails each request for which `error_for` has an error, and returns the first of those errors.
    pub fn fail(self: &Arc<Self>, mut error_for: impl FnMut(Pending<'_>) -> Option<Error>) -> Option<Error> {
        let mut table = self.table.lock();
        let mut errors: Vec<_> =
            table.pending().filter_map(|request| Some((request.timestamp, error_for(request)?))).collect();
        errors.sort_by_key(|&(timestamp, _)| timestamp);
        let (mut first_error, mut all_done) = (None, Vec::new());
        for (timestamp, error) in errors {
            if let Some(done) = table.fail(timestamp, error.clone()) {
                first_error.get_or_insert(error);
                all_done.extend(done);
            }
        }
        // Those with a callback are queued at once, since their app may close as soon as no request waits.
        let mut callbacks = self.completions.appender(&self.memory.pool);
        all_done
            .extract_if(.., |done| done.has_callback())
            .for_each(|done| callbacks.push(Completion::Callback(done)));
        drop((table, callbacks));
        for done in all_done {
            self.finish(self.table.lock(), done);
        }
        first_error
    }

    /// Gives back the memory of a burst that is over.
    pub fn trim(&self) {
        self.table.lock().trim();
        self.requests.trim();
        self.completions.queue.lock().items.trim();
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
            let is_repeated = self.repeats_pushes.load(Relaxed)
                && matches!(request.purpose, Purpose::Data { pull: false, .. });
            let is_owed = |part: &Part| !part.is_answered || is_repeated && part.reply.is_none();
            for part in request.parts.iter_mut().filter(|part| part.peer == peer.id && is_owed(part)) {
                let Some(kept) = part.kept.as_mut().filter(|kept| kept.meta.incarnation < peer.incarnation)
                else {
                    continue;
                };
                part.reply_bytes = None;
                request.missing += usize::from(std::mem::take(&mut part.is_answered));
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
    use crate::customer::request::Request;
    use crate::memory::Few;
    use crate::message::Payload;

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
