//! What waits for an app's callback thread: finished requests, and replies for the response handler.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::queue::{DispatchQueue, Handler};
use crate::customer::request::Request;
use crate::memory::{Pool, PoolBox};
use crate::message::Message;

pub(crate) enum Completion {
    Callback(PoolBox<Request>),
    /// A reply that is counted once the response handler has seen it.
    Reply(Message),
}

#[derive(Default)]
pub(crate) struct CompletionQueue {
    /// Its handler is the one for responses.
    pub queue: DispatchQueue<Completion, Option<Handler>>,
    /// Requests with a callback that has not yet finished.
    owed: AtomicUsize,
    /// Whether the backend counts this app as waiting without polling: callbacks are owed, and their thread sleeps.
    is_expecting: AtomicBool,
}

impl CompletionQueue {
    pub fn push(&self, pool: &Pool, completion: Completion) {
        let mut state = self.queue.lock();
        // Without an app there is no callback, and no handler for a late reply.
        if state.thread.is_some() || matches!(completion, Completion::Callback(_)) {
            pool.count_growth(state.items.push(0, completion));
            self.queue.publish(state);
        }
    }

    /// Counts a new request with a callback, and returns whether it is the only one.
    #[inline]
    pub fn owe_callback(&self) -> bool {
        self.owed.fetch_add(1, Relaxed) == 0
    }

    #[inline]
    pub fn note_called_back(&self) {
        self.owed.fetch_sub(1, Relaxed);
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
        self.queue.is_idle(|_| false)
    }
}
