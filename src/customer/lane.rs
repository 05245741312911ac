//! A queue of work for the one thread that runs a customer's handlers, or its callbacks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::queue::PriorityQueue;
use crate::sync::{Condvar, Mutex, MutexGuard, ThreadId};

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
}

pub(super) type LaneGuard<'a, T, H> = MutexGuard<'a, LaneState<T, H>>;

impl<T, H: Default> Lane<T, H> {
    pub fn new() -> Self {
        let queue = PriorityQueue::with_capacity(1024);
        let state =
            LaneState { queue, handlers: H::default(), thread: None, is_asleep: false, running: None };
        Self { state: Mutex::new(state), changed: Condvar::default(), len: 0.into() }
    }

    pub fn lock(&self) -> LaneGuard<'_, T, H> {
        self.state.lock()
    }

    pub fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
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
