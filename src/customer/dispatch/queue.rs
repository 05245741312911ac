//! A queue of work for the one thread that runs a customer's handlers, or its callbacks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::base::queue::PriorityQueue;
use crate::base::sync::{Condvar, Mutex, MutexGuard, ThreadId};
use crate::message::Message;

const CAPACITY: usize = 1024;

pub(crate) type Handler = Arc<dyn Fn(Message) + Send + Sync>;

pub(crate) struct QueueState<T, H> {
    pub items: PriorityQueue<T>,
    pub handlers: H,
    /// The thread that serves the queue. One that finds itself replaced ends.
    pub thread: Option<ThreadId>,
    is_asleep: bool,
    /// The thread that is in the program's code, and when a scan for stalls first saw it there.
    pub running: Option<(ThreadId, Option<Instant>)>,
}

pub(crate) struct DispatchQueue<T, H> {
    state: Mutex<QueueState<T, H>>,
    changed: Condvar,
    /// The queue's length, for a thread that spins.
    len: AtomicUsize,
    /// Whether the queue has no thread, which one that spins must notice too.
    is_stopped: AtomicBool,
}

type QueueGuard<'a, T, H> = MutexGuard<'a, QueueState<T, H>>;

impl<T, H: Default> Default for DispatchQueue<T, H> {
    fn default() -> Self {
        let items = PriorityQueue::with_capacity(0);
        let state =
            QueueState { items, handlers: H::default(), thread: None, is_asleep: false, running: None };
        Self { state: Mutex::new(state), changed: Condvar::default(), len: 0.into(), is_stopped: true.into() }
    }
}

impl<T, H> DispatchQueue<T, H> {
    pub fn lock(&self) -> QueueGuard<'_, T, H> {
        self.state.lock()
    }

    pub fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    /// Whether the queue's thread must stop spinning, and look.
    pub fn has_news(&self) -> bool {
        !self.is_empty() || self.is_stopped.load(Relaxed)
    }

    /// Gives the queue its thread, and capacity for a usual load.
    pub fn start(&self, state: &mut QueueState<T, H>, thread: ThreadId) {
        state.items.reserve(CAPACITY);
        state.thread = Some(thread);
        self.is_stopped.store(false, Relaxed);
    }

    /// Has the queue's thread end, once the change is published.
    pub fn stop(&self, state: &mut QueueState<T, H>) {
        state.thread = None;
        self.is_stopped.store(true, Relaxed);
    }

    /// Unlocks after a change, and wakes the thread for it.
    pub fn publish(&self, mut state: QueueGuard<'_, T, H>) {
        self.len.store(state.items.len(), Relaxed);
        let wakes = std::mem::take(&mut state.is_asleep);
        drop(state);
        if wakes {
            self.changed.notify_all();
        }
    }

    /// Takes the next item for the thread `me`, which counts as running until it locks the queue again.
    #[inline(always)]
    pub fn begin(&self, state: &mut QueueState<T, H>, me: ThreadId) -> Option<T> {
        let item = state.items.pop()?;
        self.len.store(state.items.len(), Relaxed);
        state.running = Some((me, None));
        Some(item)
    }

    pub fn sleep<'a>(
        &self,
        mut state: QueueGuard<'a, T, H>,
        limit: Option<Duration>,
    ) -> QueueGuard<'a, T, H> {
        state.is_asleep = true;
        match limit {
            Some(limit) => self.changed.wait_for(state, limit),
            None => self.changed.wait(state),
        }
    }

    /// Whether the calling thread is in a handler or callback of this queue.
    pub fn is_current(&self) -> bool {
        self.lock().running.is_some_and(|(thread, _)| thread == ThreadId::current())
    }

    /// For how long the thread has been seen in one call of the program's code.
    pub fn running_for(&self, now: Instant) -> Option<Duration> {
        self.lock().running.as_mut().map(|(_, seen)| now - *seen.get_or_insert(now))
    }

    /// Whether no thread but the caller runs an item, or is going to.
    pub fn is_idle(&self, is_stuck: impl FnOnce(&H) -> bool) -> bool {
        let state = self.lock();
        match state.running {
            Some((thread, _)) => thread == ThreadId::current(),
            None => state.items.is_empty() || state.thread.is_none() || is_stuck(&state.handlers),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// While another app streams, a thread that polls never runs out of work, and so would never look by itself.
    #[test]
    fn a_thread_that_polls_learns_that_its_empty_queue_is_stopped() {
        let queue = DispatchQueue::<(), ()>::default();
        queue.start(&mut queue.lock(), ThreadId::current());
        assert!(!queue.has_news());
        queue.stop(&mut queue.lock());
        assert!(queue.has_news());
    }
}
