//! What waits for an app's callback thread: finished requests, and replies for the response handler.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::handler::Handler;
use super::queue::{DispatchQueue, QueueGuard};
use crate::base::queue::Fifo;
use crate::base::sys::CachePadded;
use crate::customer::request::{Done, Single, Table};
use crate::memory::{Pool, PoolBox};
use crate::message::{Message, SmallMessage};

pub(crate) enum Completion {
    Callback(Done),
    /// An answered request with this timestamp and a callback. A pull's reply is yet to be copied to its output.
    Single(i32, Single, Option<SmallMessage>),
    /// A reply that is counted once the response handler has seen it.
    Reply(PoolBox<Message>),
}

#[derive(Default)]
pub(crate) struct CompletionQueue {
    /// Its handler is the one for responses.
    pub queue: DispatchQueue<Fifo<Completion>, Option<Handler>>,
    /// Requests with a callback that has not yet finished. It changes only under the lock of their table.
    owed: CachePadded<AtomicUsize>,
    /// Whether the backend counts this app as waiting without polling: callbacks are owed, and their thread sleeps.
    is_expecting: AtomicBool,
}

/// Adds callbacks to the queue. It locks that with the first, and wakes the callback thread when it is dropped.
pub(crate) struct Appender<'a> {
    queue: &'a DispatchQueue<Fifo<Completion>, Option<Handler>>,
    pool: &'a Pool,
    state: Option<QueueGuard<'a, Fifo<Completion>, Option<Handler>>>,
}

impl Appender<'_> {
    #[inline(always)]
    pub fn push(&mut self, completion: Completion) {
        self.push_with(|| completion);
    }

    /// Makes the completion once the queue has room, so that the compiler can build it in its place.
    #[inline(always)]
    pub fn push_with(&mut self, make: impl FnOnce() -> Completion) {
        let state = self.state.get_or_insert_with(|| self.queue.lock());
        self.pool.count_growth(state.items.push_with(make));
    }
}

impl Drop for Appender<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(state) = self.state.take() {
            self.queue.publish(state);
        }
    }
}

impl CompletionQueue {
    pub fn push_reply(&self, pool: &Pool, reply: PoolBox<Message>) {
        let mut state = self.queue.lock();
        // Without an app there is no handler for a late reply.
        if state.is_served() {
            pool.count_growth(state.items.push_with(|| Completion::Reply(reply)));
            self.queue.publish(state);
        }
    }

    #[inline]
    pub fn appender<'a>(&'a self, pool: &'a Pool) -> Appender<'a> {
        Appender { queue: &self.queue, pool, state: None }
    }

    /// Counts a new request with a callback, and returns whether it is the only one.
    #[inline]
    pub fn owe_callback(&self, _locked: &mut Table) -> bool {
        let earlier = self.owed.load(Relaxed);
        self.owed.store(earlier + 1, Relaxed);
        earlier == 0
    }

    #[inline]
    pub fn note_called_back(&self, _locked: &mut Table) {
        self.owed.store(self.owed.load(Relaxed) - 1, Relaxed);
    }

    #[inline]
    pub fn owes_callbacks(&self) -> bool {
        self.owed.load(Relaxed) > 0
    }

    /// Returns whether the backend must be told that this app now waits without polling.
    #[inline]
    pub fn begin_expecting(&self) -> bool {
        !self.is_expecting.swap(true, Relaxed)
    }

    /// Returns whether the backend must be told that this app no longer waits without polling.
    #[inline]
    pub fn end_expecting(&self) -> bool {
        self.is_expecting.load(Relaxed) && self.is_expecting.swap(false, Relaxed)
    }

    pub fn is_drained(&self) -> bool {
        let state = self.queue.lock();
        state.is_idle(state.items.len())
    }
}
