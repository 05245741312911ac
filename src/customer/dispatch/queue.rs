//! A queue of work for the threads that run a customer's handlers, or for the one that runs its callbacks.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::base::queue::Fifo;
use crate::base::sync::{Condvar, Mutex, MutexGuard, ThreadId};
use crate::base::sys::CachePadded;

const CAPACITY: usize = 1024;

/// What waits in a queue.
pub(crate) trait Items: Default {
    fn len(&self) -> usize;

    fn reserve(&mut self, more: usize);

    #[inline]
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T> Items for Fifo<T> {
    #[inline]
    fn len(&self) -> usize {
        self.len()
    }

    fn reserve(&mut self, more: usize) {
        self.reserve(more);
    }
}

pub(crate) struct QueueState<T, H> {
    pub items: T,
    pub handlers: H,
    /// The threads that serve the queue. One that does not find itself here ends.
    threads: Vec<ThreadId>,
    /// The threads that sleep, and how many of them have been notified.
    sleepers: usize,
    notified: usize,
    /// The threads that are in the program's code, and when a scan for stalls first saw each there.
    running: Vec<(ThreadId, Option<Instant>)>,
}

impl<T, H> QueueState<T, H> {
    #[inline]
    pub fn threads(&self) -> &[ThreadId] {
        &self.threads
    }

    #[inline]
    pub fn is_served(&self) -> bool {
        !self.threads.is_empty()
    }

    #[inline]
    pub fn is_served_by(&self, thread: ThreadId) -> bool {
        self.threads.contains(&thread)
    }

    pub fn is_running(&self, thread: ThreadId) -> bool {
        self.running.iter().any(|&(own, _)| own == thread)
    }

    /// The threads that are in the program's code.
    pub fn running(&self) -> impl Iterator<Item = ThreadId> {
        self.running.iter().map(|&(thread, _)| thread)
    }

    /// Whether any thread but the calling one is in the program's code.
    pub fn are_others_running(&self) -> bool {
        self.running().any(|thread| thread != ThreadId::current())
    }

    /// Whether no thread but the caller runs an item, or is going to take one of those that are `due`.
    pub fn is_idle(&self, due: usize) -> bool {
        if self.running.is_empty() { due == 0 || !self.is_served() } else { !self.are_others_running() }
    }

    #[inline]
    pub fn end(&mut self, me: ThreadId) {
        self.running.retain(|&(thread, _)| thread != me);
    }
}

pub(crate) struct DispatchQueue<T, H> {
    state: CachePadded<Mutex<QueueState<T, H>>>,
    changed: Condvar,
    /// The queue's length, for a thread that spins.
    len: AtomicUsize,
    /// Whether the queue has no thread, which one that spins must notice too.
    is_stopped: AtomicBool,
}

pub(super) type QueueGuard<'a, T, H> = MutexGuard<'a, QueueState<T, H>>;

impl<T: Items, H: Default> Default for DispatchQueue<T, H> {
    fn default() -> Self {
        let (items, threads, running) = Default::default();
        let state = QueueState { items, handlers: H::default(), threads, sleepers: 0, notified: 0, running };
        Self {
            state: CachePadded(Mutex::new(state)),
            changed: Condvar::default(),
            len: 0.into(),
            is_stopped: true.into(),
        }
    }
}

impl<T: Items, H> DispatchQueue<T, H> {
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

    /// Gives the queue one more thread, and capacity for a usual load.
    pub fn start(&self, state: &mut QueueState<T, H>, thread: ThreadId) {
        state.items.reserve(CAPACITY);
        state.threads.push(thread);
        state.running.reserve(state.threads.len());
        self.is_stopped.store(false, Relaxed);
    }

    /// Has the queue's threads end.
    pub fn stop(&self, state: &mut QueueState<T, H>) {
        state.threads.clear();
        self.is_stopped.store(true, Relaxed);
        self.changed.notify_all();
    }

    /// Unlocks after a change, and wakes a thread for it.
    #[inline]
    pub fn publish(&self, mut state: QueueGuard<'_, T, H>) {
        self.len.store(state.items.len(), Relaxed);
        let wakes = state.sleepers > state.notified;
        state.notified += usize::from(wakes);
        drop(state);
        if wakes {
            self.changed.notify_one();
        }
    }

    /// Unlocks after a change that any one of the threads may be waiting for.
    pub fn publish_to_all(&self, state: QueueGuard<'_, T, H>) {
        drop(state);
        self.changed.notify_all();
    }

    /// Counts the thread `me` as running the item that it has just taken, until it calls [`QueueState::end`].
    #[inline(always)]
    pub fn begin(&self, state: &mut QueueState<T, H>, me: ThreadId) {
        self.len.store(state.items.len(), Relaxed);
        match state.running.iter_mut().find(|(thread, _)| *thread == me) {
            Some((_, seen)) => *seen = None,
            None => state.running.push((me, None)),
        }
    }

    pub fn sleep<'a>(
        &self,
        mut state: QueueGuard<'a, T, H>,
        limit: Option<Duration>,
    ) -> QueueGuard<'a, T, H> {
        self.len.store(state.items.len(), Relaxed);
        state.sleepers += 1;
        state = match limit {
            Some(limit) => self.changed.wait_for(state, limit),
            None => self.changed.wait(state),
        };
        (state.sleepers, state.notified) = (state.sleepers - 1, state.notified.saturating_sub(1));
        state
    }

    /// Whether the calling thread is in a handler or callback of this queue.
    pub fn is_current(&self) -> bool {
        self.lock().is_running(ThreadId::current())
    }

    /// The longest time for which a thread has been seen in one call of the program's code.
    pub fn running_for(&self, now: Instant) -> Option<Duration> {
        self.lock().running.iter_mut().map(|(_, seen)| now - *seen.get_or_insert(now)).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// While another app streams, a thread that polls never runs out of work, and so would never look by itself.
    #[test]
    fn a_thread_that_polls_learns_that_its_empty_queue_is_stopped() {
        let queue = DispatchQueue::<Fifo<()>, ()>::default();
        queue.start(&mut queue.lock(), ThreadId::current());
        assert!(!queue.has_news());
        queue.stop(&mut queue.lock());
        assert!(queue.has_news());
    }
}
