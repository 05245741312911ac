//! The requests that wait for an app's handler threads.
//!
//! The queue is parked while no handler is going to get to them: the app or its handler does not exist yet, or the
//! handler has called `Finalize`. Each request is then put to `keep_parked`, which runs under the queue's lock, and
//! returns whether the request stays. If not, it has answered it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::grace::Grace;
use super::handler::Handler;
use super::queue::{DispatchQueue, Items, QueueState};
use super::request_list::{Incoming, RequestList};
use super::senders::SenderOwners;
use crate::backend::SmallBatch;
use crate::base::branch::cold_path;
use crate::base::error::Result;
use crate::base::reclaim::NoProgramCode;
use crate::base::sync::{MutexGuard, ThreadId};
use crate::diag::metrics::Sampler;
use crate::memory::Pool;
use crate::message::{Message, NodeMemory, SmallMessage};
use crate::wire::frame::Stream;

#[derive(Default)]
pub(crate) struct RequestHandlers {
    pub data: Option<Handler>,
    /// A second count of that one, which a thread takes and puts back. Changing the count would delay each lone request.
    spare_data: Option<Handler>,
    pub command: Option<Handler>,
    /// Whether an app object has the endpoint.
    pub has_app: bool,
    pub grace: Grace,
    /// Whether the next request is a command, which waits for a handler to be set.
    pub lacks_command_handler: bool,
    /// The requests, queued or being handled, that are in line for no receive buffer, and so may read any.
    pub without_buffer: usize,
    /// Chooses the calls of the handlers that are timed.
    pub sampler: Sampler,
    owners: SenderOwners<Incoming>,
    /// Whether data has arrived, and waits for a handler to be set.
    lacks_data_handler: bool,
    /// The threads whose handler has called `Finalize`, and so will not get to what is queued.
    finalizing: Vec<ThreadId>,
    /// When a scan for stalls first saw requests wait for an app or a handler.
    parked_seen: Option<Instant>,
}

impl RequestHandlers {
    /// A count of the handler for data, to be given to `put_back`.
    #[inline(always)]
    pub fn lend_data(&mut self) -> Handler {
        self.spare_data.take().or_else(|| self.data.clone()).expect("without one, no request is small")
    }

    /// Returns a handler unless it is the one for data. It may then have no other owner, and its deleter is the program's code.
    #[inline(always)]
    pub fn put_back(&mut self, handler: Handler) -> Option<Handler> {
        if !self.is_for_data(&handler) {
            return Some(handler);
        }
        self.spare_data = Some(handler);
        None
    }

    fn replace_data(&mut self, handler: Option<Handler>) -> Option<Handler> {
        self.spare_data = None;
        std::mem::replace(&mut self.data, handler)
    }

    #[inline(always)]
    pub fn is_for_data(&self, handler: &Handler) -> bool {
        self.data.as_ref().is_some_and(|data| Arc::ptr_eq(data, handler))
    }
}

pub(crate) type RequestState = QueueState<RequestList, RequestHandlers>;
pub(crate) type RequestGuard<'a> = MutexGuard<'a, RequestState>;

#[derive(Default)]
pub(crate) struct RequestQueue {
    pub queue: DispatchQueue<RequestList, RequestHandlers>,
}

impl RequestQueue {
    pub fn push(&self, pool: &Pool, incoming: Incoming, keep_parked: impl Fn(&mut Incoming) -> bool) {
        let mut state = self.queue.lock();
        enqueue(&mut state, pool, incoming, &keep_parked);
        self.queue.publish(state);
    }

    /// Queues the requests of one stream at the front of a batch, under one lock. None may be due for a receive buffer.
    #[inline(always)]
    pub fn extend(
        &self,
        memory: &NodeMemory,
        stream: Stream,
        batch: &mut SmallBatch<'_>,
        keep_parked: impl Fn(&mut Incoming) -> bool,
    ) -> Result<()> {
        let (mut state, mut result) = (self.queue.lock(), Ok(()));
        let is_plain =
            !is_parked(&state) && state.handlers.data.is_some() && !state.handlers.owners.is_in_use();
        while let Some(frame) =
            batch.peek().filter(|frame| frame.meta().request && frame.meta().stream == stream)
        {
            batch.take(frame);
            match batch.message(memory, frame) {
                Ok(request) if is_plain && state.items.takes_as_small(&frame.meta()) => {
                    state.handlers.without_buffer += 1;
                    memory.pool.count_growth(state.items.push_small(request));
                }
                Ok(request) => {
                    cold_path();
                    enqueue(&mut state, &memory.pool, Message::from(request).into(), &keep_parked);
                }
                Err(error) => {
                    result = Err(error);
                    break;
                }
            }
        }
        self.queue.publish(state);
        result
    }

    /// Gives the queue a further handler thread.
    pub fn add_thread(&self, state: &mut RequestState, thread: ThreadId) {
        self.queue.start(state, thread);
        // Only requests in their full form can be sorted by sender.
        for incoming in state.items.take_all() {
            state.items.push(incoming);
        }
        for thread in state.threads().to_vec() {
            let is_running = state.is_running(thread);
            state.handlers.owners.add(thread, is_running);
        }
    }

    /// Call it before `next` whenever the queue has been locked anew.
    #[inline(always)]
    pub fn sort_out(state: &mut RequestState, pool: &Pool, me: ThreadId) {
        if state.handlers.owners.is_in_use() {
            pool.count_growth(state.handlers.owners.sort_out(me, &mut state.items.others));
        }
    }

    /// The request that one of the queue's threads may take now, unless a small one is next.
    #[inline(always)]
    pub fn next(state: &RequestState, me: ThreadId) -> Option<&Incoming> {
        let owners = &state.handlers.owners;
        if owners.is_in_use() { owners.next(me, &state.items.others) } else { state.items.others.peek() }
    }

    /// Takes the next request if it is a small one.
    #[inline(always)]
    pub fn begin_small(&self, state: &mut RequestState, me: ThreadId) -> Option<SmallMessage> {
        let request = state.items.pop_small()?;
        self.queue.begin(state, me);
        Some(request)
    }

    /// Takes what `next` has shown, and unlocks.
    pub fn begin(&self, mut state: RequestGuard<'_>, me: ThreadId) -> Incoming {
        let RequestState { handlers: RequestHandlers { owners, .. }, items, .. } = &mut *state;
        let is_shared = owners.is_in_use();
        let incoming = if is_shared { owners.take(me, &mut items.others) } else { items.pop() };
        self.queue.begin(&mut state, me);
        if is_shared && !state.items.is_empty() {
            self.queue.publish(state);
        }
        incoming.expect("it has been shown")
    }

    /// How many requests wait for a handler.
    pub fn len(&self) -> usize {
        let state = self.queue.lock();
        state.items.len() + state.handlers.owners.len()
    }

    /// Gives back the memory of a burst that is over, and times every call again.
    pub fn trim(&self) {
        let mut state = self.queue.lock();
        state.handlers.sampler.restart();
        state.items.trim();
        state.handlers.owners.trim();
    }

    /// Puts the requests of a parked queue to `keep_parked` again, since its answer may have changed.
    pub fn review_parked(&self, pool: &Pool, keep_parked: impl Fn(&mut Incoming) -> bool) {
        let mut state = self.queue.lock();
        if is_parked(&state) {
            requeue(&mut state, pool, &keep_parked);
            self.queue.publish(state);
        }
    }

    /// Has the handler threads end, and parks the queue. Returns the handlers, whose deleters are the program's code.
    pub fn stop(&self, pool: &Pool, keep_parked: impl Fn(&mut Incoming) -> bool) -> [Option<Handler>; 2] {
        let mut state = self.queue.lock();
        self.queue.stop(&mut state);
        let handlers = [state.handlers.replace_data(None), state.handlers.command.take()];
        state.handlers.finalizing.clear();
        requeue(&mut state, pool, &keep_parked);
        state.handlers.owners = SenderOwners::default();
        self.queue.publish(state);
        handlers
    }

    /// Returns the earlier handler.
    pub fn set_data_handler(&self, handler: Handler) -> Option<Handler> {
        let mut state = self.queue.lock();
        state.handlers.lacks_data_handler = false;
        state.handlers.grace.note_data_handler(Instant::now());
        let replaced = state.handlers.replace_data(Some(handler));
        self.queue.publish_to_all(state);
        replaced
    }

    /// Returns the earlier handler.
    pub fn set_command_handler(&self, handler: Handler) -> Option<Handler> {
        let mut state = self.queue.lock();
        let replaced = state.handlers.command.replace(handler);
        self.queue.publish_to_all(state);
        replaced
    }

    pub fn has_handler(&self) -> bool {
        let handlers = &self.queue.lock().handlers;
        handlers.data.is_some() || handlers.command.is_some()
    }

    /// Parks the queue if the calling thread, which is in `Finalize`, is its handler.
    pub fn note_finalizing(&self) {
        let (mut state, me) = (self.queue.lock(), ThreadId::current());
        if state.is_running(me) && !state.handlers.finalizing.contains(&me) {
            state.handlers.finalizing.push(me);
        }
    }

    /// Whether every request that is queued or being handled is in line for a receive buffer.
    pub fn are_all_in_line(&self) -> bool {
        self.queue.lock().handlers.without_buffer == 0
    }

    /// For how long requests have been seen to wait for an app or a handler.
    pub fn parked_for(&self, now: Instant) -> Option<Duration> {
        let mut state = self.queue.lock();
        let lacks_handler = state.handlers.lacks_data_handler || state.handlers.lacks_command_handler;
        if state.items.is_empty() || state.is_served() && !lacks_handler {
            state.handlers.parked_seen = None;
            return None;
        }
        Some(now - *state.handlers.parked_seen.get_or_insert(now))
    }

    /// Whether the handler has done all that it can. On a node that `is_closed`, it takes no further request.
    pub fn is_drained(&self, is_closed: bool) -> bool {
        let state = self.queue.lock();
        let RequestHandlers { finalizing, owners, lacks_data_handler, .. } = &state.handlers;
        if finalizing.contains(&ThreadId::current()) {
            // Handlers that are all in `Finalize` must not wait for each other.
            return state.running().all(|thread| finalizing.contains(&thread));
        }
        state.is_idle(if is_closed || *lacks_data_handler { 0 } else { state.items.len() + owners.len() })
    }
}

fn is_parked(state: &RequestState) -> bool {
    !state.is_served() || state.handlers.lacks_data_handler || !state.handlers.finalizing.is_empty()
}

fn enqueue(
    state: &mut RequestState,
    pool: &Pool,
    mut incoming: Incoming,
    keep_parked: &impl Fn(&mut Incoming) -> bool,
) {
    let meta = incoming.message.meta;
    state.handlers.lacks_data_handler |= !meta.fence && !meta.command && state.handlers.data.is_none();
    if is_parked(state) && !keep_parked(&mut incoming) {
        return;
    }
    state.handlers.without_buffer += usize::from(!incoming.message.is_claimed());
    pool.count_growth(state.items.push(incoming));
}

fn requeue(state: &mut RequestState, pool: &Pool, keep_parked: &impl Fn(&mut Incoming) -> bool) {
    let _locked = NoProgramCode::under_lock();
    for incoming in state.handlers.owners.take_all().into_iter().chain(state.items.take_all()) {
        state.handlers.without_buffer -= usize::from(!incoming.message.is_claimed());
        enqueue(state, pool, incoming, keep_parked);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_handler_has_no_owner_left_in_the_queue() {
        let (requests, new) = (RequestQueue::default(), || -> Handler { Arc::new(|_: Message| {}) });
        let lend = || requests.queue.lock().handlers.lend_data();
        let put_back = |handler| requests.queue.lock().handlers.put_back(handler);
        requests.set_data_handler(new());
        assert!(put_back(lend()).is_none());
        assert_eq!(requests.set_data_handler(new()).as_ref().map(Arc::strong_count), Some(1));

        let running = lend();
        requests.set_data_handler(new());
        assert_eq!(put_back(running).as_ref().map(Arc::strong_count), Some(1));

        assert!(put_back(lend()).is_none());
        let [stopped, _] = requests.stop(&Pool::new(), |_| true);
        assert_eq!(stopped.as_ref().map(Arc::strong_count), Some(1));
    }
}
