//! Further threads that poll while there is more bulk work than one can do. None of them is ever the elected poller,
//! so a call that none of them hears costs only time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::base::config::{Config, Role};
use crate::base::sync::{Condvar, Mutex};

/// Copying this much takes about as long as waking a thread.
const BULK_BYTES: u64 = 128 << 10;
/// The rest are for the program, the kernel's side of the network, and the other nodes of the host.
const CORES_PER_THREAD: usize = 8;
const MOST_THREADS: usize = 8;

fn default_threads(cores: usize) -> usize {
    (cores / CORES_PER_THREAD).clamp(1, MOST_THREADS)
}

/// How many threads a node has besides its first I/O thread.
pub(crate) fn extra_io_threads(config: &Config) -> usize {
    let default = || default_threads(std::thread::available_parallelism().map_or(1, usize::from));
    if config.role == Role::Scheduler { 0 } else { config.io_threads.map_or_else(default, usize::from) - 1 }
}

/// Counts the bulk jobs of one pass over the links, which could have been done side by side.
#[derive(Clone, Copy, Default)]
pub(crate) struct Workload {
    bulk_jobs: usize,
    /// Those of all jobs.
    bytes: u64,
}

impl Workload {
    /// Runs a job that adds to `bytes`, and that returns whether it has moved any.
    #[inline(always)]
    pub fn weigh(&mut self, bytes: &AtomicU64, job: impl FnOnce() -> bool) -> bool {
        let before = bytes.load(Relaxed);
        let moved = job();
        if moved {
            self.note(bytes.load(Relaxed).saturating_sub(before));
        }
        moved
    }

    /// A job of this size has been done, or is waiting.
    pub fn note(&mut self, bytes: u64) {
        self.bulk_jobs += usize::from(bytes >= BULK_BYTES);
        self.bytes += bytes;
    }

    pub fn has_bulk(&self) -> bool {
        self.bulk_jobs > 0
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

#[derive(Default)]
struct Calls {
    unanswered: usize,
    is_dismissed: bool,
}

#[derive(Default)]
pub(crate) struct IoPool {
    /// The threads that sleep and have not been called. Changed under the lock.
    idle: AtomicUsize,
    calls: Mutex<Calls>,
    called: Condvar,
}

impl IoPool {
    /// Wakes one more thread if one job of a pass had to wait for another.
    #[inline]
    pub fn share(&self, workload: Workload) {
        if workload.bulk_jobs < 2 || self.idle.load(Relaxed) == 0 {
            return;
        }
        let mut calls = self.calls.lock();
        if self.idle.load(Relaxed) > 0 {
            self.idle.fetch_sub(1, Relaxed);
            calls.unanswered += 1;
            drop(calls);
            self.called.notify_one();
        }
    }

    pub fn dismiss(&self) {
        self.calls.lock().is_dismissed = true;
        self.called.notify_all();
    }

    /// Returns false once the pool is dismissed.
    pub fn await_call(&self) -> bool {
        let mut calls = self.calls.lock();
        self.idle.fetch_add(1, Relaxed);
        while calls.unanswered == 0 && !calls.is_dismissed {
            calls = self.called.wait(calls);
        }
        calls.unanswered = calls.unanswered.saturating_sub(1);
        !calls.is_dismissed
    }

    #[cfg(all(test, not(feature = "loom-models")))]
    pub fn idle(&self) -> usize {
        self.idle.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_host_has_several_threads() {
        assert_eq!([1, 2, 15, 16, 32, 64, 192].map(default_threads), [1, 1, 1, 2, 4, 8, 8]);
    }
}
