//! The requests that wait for an app's handler thread.
//!
//! The queue is parked while no handler is going to get to them: the app or its handler does not exist yet, or the
//! handler has called `Finalize`. Each request is then put to `keep_parked`, which runs under the queue's lock, and
//! returns whether the request stays. If not, it has answered it.

use std::time::{Duration, Instant};

use super::grace::Grace;
use super::queue::{DispatchQueue, Handler, QueueState};
use crate::base::reclaim::NoProgramCode;
use crate::memory::Pool;
use crate::message::Message;

/// A request from a peer.
pub(crate) struct Incoming {
    pub message: Message,
    /// Whether its credit has been given back already, because nothing was there to handle it.
    pub is_credited: bool,
    /// Whether it counts against `PS_UNCLAIMED_BYTES`.
    pub is_charged: bool,
}

#[derive(Default)]
pub(crate) struct RequestHandlers {
    pub data: Option<Handler>,
    pub command: Option<Handler>,
    /// Whether an app object has the endpoint.
    pub has_app: bool,
    pub grace: Grace,
    /// Whether the next request is a command, which waits for a handler to be set.
    pub lacks_command_handler: bool,
    /// The requests, queued or being handled, that are in line for no receive buffer, and so may read any.
    pub without_buffer: usize,
    /// Whether data has arrived, and waits for a handler to be set.
    lacks_data_handler: bool,
    /// Whether a handler has called `Finalize`, and so will not get to what is queued.
    is_finalizing: bool,
    /// When a scan for stalls first saw requests wait for an app or a handler.
    parked_seen: Option<Instant>,
}

pub(crate) type RequestState = QueueState<Incoming, RequestHandlers>;

#[derive(Default)]
pub(crate) struct RequestQueue {
    pub queue: DispatchQueue<Incoming, RequestHandlers>,
}

impl RequestQueue {
    #[inline(always)]
    pub fn push(&self, pool: &Pool, incoming: Incoming, keep_parked: impl Fn(&mut Incoming) -> bool) {
        let mut state = self.queue.lock();
        enqueue(&mut state, pool, incoming, &keep_parked);
        self.queue.publish(state);
    }

    /// Puts the requests of a parked queue to `keep_parked` again, since its answer may have changed.
    pub fn review_parked(&self, pool: &Pool, keep_parked: impl Fn(&mut Incoming) -> bool) {
        let mut state = self.queue.lock();
        if is_parked(&state) {
            requeue(&mut state, pool, &keep_parked);
            self.queue.publish(state);
        }
    }

    /// Has the handler thread end, and parks the queue. Returns the handlers, whose deleters are the program's code.
    pub fn stop(&self, pool: &Pool, keep_parked: impl Fn(&mut Incoming) -> bool) -> [Option<Handler>; 2] {
        let mut state = self.queue.lock();
        self.queue.stop(&mut state);
        let handlers = [state.handlers.data.take(), state.handlers.command.take()];
        state.handlers.is_finalizing = false;
        requeue(&mut state, pool, &keep_parked);
        self.queue.publish(state);
        handlers
    }

    /// Returns the earlier handler.
    pub fn set_data_handler(&self, handler: Handler) -> Option<Handler> {
        let mut state = self.queue.lock();
        state.handlers.lacks_data_handler = false;
        state.handlers.grace.note_data_handler(Instant::now());
        let replaced = state.handlers.data.replace(handler);
        self.queue.publish(state);
        replaced
    }

    /// Returns the earlier handler.
    pub fn set_command_handler(&self, handler: Handler) -> Option<Handler> {
        let mut state = self.queue.lock();
        let replaced = state.handlers.command.replace(handler);
        self.queue.publish(state);
        replaced
    }

    pub fn has_handler(&self) -> bool {
        let handlers = &self.queue.lock().handlers;
        handlers.data.is_some() || handlers.command.is_some()
    }

    /// Parks the queue if the calling thread, which is in `Finalize`, is its handler.
    pub fn note_finalizing(&self) {
        if self.queue.is_current() {
            self.queue.lock().handlers.is_finalizing = true;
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
        if state.items.is_empty() || state.thread.is_some() && !lacks_handler {
            state.handlers.parked_seen = None;
            return None;
        }
        Some(now - *state.handlers.parked_seen.get_or_insert(now))
    }

    /// Whether the handler has done all that it can. On a node that `is_closed`, it takes no further request.
    pub fn is_drained(&self, is_closed: bool) -> bool {
        self.queue.is_idle(|handlers| is_closed || handlers.lacks_data_handler)
    }
}

fn is_parked(state: &RequestState) -> bool {
    state.thread.is_none() || state.handlers.lacks_data_handler || state.handlers.is_finalizing
}

#[inline(always)]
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
    pool.count_growth(state.items.push(meta.priority, incoming));
}

fn requeue(state: &mut RequestState, pool: &Pool, keep_parked: &impl Fn(&mut Incoming) -> bool) {
    let _locked = NoProgramCode::begin();
    for incoming in state.items.take_all() {
        state.handlers.without_buffer -= usize::from(!incoming.message.is_claimed());
        enqueue(state, pool, incoming, keep_parked);
    }
}
