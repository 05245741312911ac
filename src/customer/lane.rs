//! A queue of work for the one thread that runs a customer's handlers, or its callbacks.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::base::queue::PriorityQueue;
use crate::base::sync::{Condvar, Mutex, MutexGuard, ThreadId};

const CAPACITY: usize = 1024;

pub(super) struct LaneState<T, H> {
    pub queue: PriorityQueue<T>,
    pub handlers: H,
    /// The thread that serves the lane. One that finds itself replaced ends.
    pub thread: Option<ThreadId>,
    is_asleep: bool,
    /// The thread that is in the program's code, and when a scan for stalls first saw it there.
    pub running: Option<(ThreadId, Option<Instant>)>,
}

pub(super) struct Lane<T, H> {
    state: Mutex<LaneState<T, H>>,
    changed: Condvar,
    /// The queue's length, for a thread that spins.
    len: AtomicUsize,
    /// Whether the lane has no thread, which one that spins must notice too.
    is_stopped: AtomicBool,
}

pub(super) type LaneGuard<'a, T, H> = MutexGuard<'a, LaneState<T, H>>;

impl<T, H: Default> Lane<T, H> {
    pub fn new() -> Self {
        let queue = PriorityQueue::with_capacity(0);
        let state =
            LaneState { queue, handlers: H::default(), thread: None, is_asleep: false, running: None };
        Self { state: Mutex::new(state), changed: Condvar::default(), len: 0.into(), is_stopped: true.into() }
    }

    pub fn lock(&self) -> LaneGuard<'_, T, H> {
        self.state.lock()
    }

    pub fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    /// Whether the lane's thread must stop spinning, and look.
    pub fn has_news(&self) -> bool {
        !self.is_empty() || self.is_stopped.load(Relaxed)
    }

    /// Gives the lane its thread, and room for a usual load.
    pub fn start(&self, state: &mut LaneState<T, H>, thread: ThreadId) {
        state.queue.reserve(CAPACITY);
        state.thread = Some(thread);
        self.is_stopped.store(false, Relaxed);
    }

    /// Has the lane's thread end, once the change is published.
    pub fn stop(&self, state: &mut LaneState<T, H>) {
        state.thread = None;
        self.is_stopped.store(true, Relaxed);
    }

    /// Unlocks after a change, and wakes the thread for it.
    pub fn publish(&self, mut state: LaneGuard<'_, T, H>) {
        self.len.store(state.queue.len(), Relaxed);
        let wakes = std::mem::take(&mut state.is_asleep);
        drop(state);
        if wakes {
            self.changed.notify_all();
        }
    }

    /// Takes the next item for the thread `me`, which counts as running until it locks the lane again.
    #[inline(always)]
    pub fn begin(&self, state: &mut LaneState<T, H>, me: ThreadId) -> Option<T> {
        let item = state.queue.pop()?;
        self.len.store(state.queue.len(), Relaxed);
        state.running = Some((me, None));
        Some(item)
    }

    pub fn sleep<'a>(&self, mut state: LaneGuard<'a, T, H>, limit: Option<Duration>) -> LaneGuard<'a, T, H> {
        state.is_asleep = true;
        match limit {
            Some(limit) => self.changed.wait_for(state, limit),
            None => self.changed.wait(state),
        }
    }

    /// Whether the calling thread is in a handler or callback of this lane.
    pub fn is_current(&self) -> bool {
        self.lock().running.is_some_and(|(thread, _)| thread == ThreadId::current())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// While another app streams, a thread that polls never runs out of work, and so would never look by itself.
    #[test]
    fn a_thread_that_polls_learns_that_its_empty_lane_is_stopped() {
        let lane = Lane::<(), ()>::new();
        lane.start(&mut lane.lock(), ThreadId::current());
        assert!(!lane.has_news());
        lane.stop(&mut lane.lock());
        assert!(lane.has_news());
    }
}
