//! How a thread waits before it sleeps. Waking a thread costs far more than a message, so one waiting thread, the
//! spinner, polls the links itself. The others follow: they yield to each other, and one takes over when it leaves.

use std::time::{Duration, Instant};

use super::backoff::SpinBackoff;
use super::io_thread::IoThread;
use crate::base::branch::unlikely;

/// How long the spinner polls in vain before it sleeps.
const SPIN: Duration = Duration::from_micros(200);
/// From then on it yields between polls, since the thread that it waits for may need its core.
const POLITE_AFTER: Duration = Duration::from_micros(5);
/// How long a follower yields in vain before it sleeps. It does no work, and there may be many.
const FOLLOW: Duration = Duration::from_micros(50);
/// Neither sleeps before it has yielded this often. Among many threads, one yield can outlast either time.
const LEAST_YIELDS: u32 = 16;
/// Until it yields, the spinner reads the clock once in this many polls, since that takes longer than a poll.
const POLLS_PER_CLOCK: u32 = 16;

/// The links, as a waiting thread sees them.
pub(crate) trait Pollable {
    /// Makes one pass over the links, and returns whether bytes moved.
    fn poll(&self) -> bool;

    /// Whether there is something to do that no file descriptor will announce.
    fn has_unannounced_work(&self) -> bool;
}

/// Whether spinning, and following a spinner, have paid lately.
#[derive(Default)]
pub(crate) struct Spinning {
    spins: SpinBackoff,
    follows: SpinBackoff,
}

impl Spinning {
    /// Waits without sleeping until `is_done`, or for as long as that pays. Returns whether it is done.
    pub fn wait(&self, io_thread: &IoThread, links: &impl Pollable, is_done: impl Fn() -> bool) -> bool {
        let role = if io_thread.election.start_spinning() {
            Role::Spinner
        } else if self.follows.should_spin() {
            io_thread.election.start_following();
            Role::Follower
        } else {
            return false;
        };
        let mut waiter = Waiter { io_thread, links, role, is_done: false };
        if waiter.role == Role::Follower {
            waiter.follow(&self.follows, &is_done);
        }
        if waiter.role == Role::Spinner {
            waiter.spin(&self.spins, &is_done);
        }
        waiter.is_done
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Spinner,
    Follower,
}

/// A thread that waits without sleeping. However that ends, also by a panic, the links are not left unwatched.
struct Waiter<'a, L: Pollable> {
    io_thread: &'a IoThread,
    links: &'a L,
    role: Role,
    is_done: bool,
}

impl<L: Pollable> Waiter<'_, L> {
    /// Yields until it is done, becomes the spinner, or that no longer pays.
    fn follow(&mut self, follows: &SpinBackoff, is_done: &impl Fn() -> bool) {
        let IoThread { election, yields: backoff, .. } = self.io_thread;
        let began = Instant::now();
        for yields in 0.. {
            if yields >= LEAST_YIELDS && began.elapsed() >= FOLLOW {
                return follows.learn(false);
            }
            let Some(yielded) = backoff.try_yield() else { return };
            backoff.judge(yielded);
            self.is_done = is_done();
            if self.is_done {
                return follows.learn(true);
            }
            if election.take_over() {
                self.role = Role::Spinner;
                return;
            }
        }
    }

    /// Polls until it is done, or that no longer pays.
    fn spin(&mut self, spins: &SpinBackoff, is_done: &impl Fn() -> bool) {
        let IoThread { election, yields: backoff, .. } = self.io_thread;
        let should_spin = spins.should_spin() || election.has_followers();
        let (mut idle_since, mut idle_polls, mut yields) = (None, 0, 0);
        // Followers get their turn before each poll, so that their requests share a write.
        let mut wants_yield = election.has_followers();
        if should_spin && !wants_yield {
            self.io_thread.pacing.pause();
        }
        loop {
            let yielded = if wants_yield { backoff.try_yield() } else { None };
            let is_host_busy = wants_yield && yielded.is_none();
            let moved = self.links.poll();
            if let Some(yielded) = yielded {
                backoff.judge(yielded);
                yields += 1;
            }
            if should_spin || moved {
                election.cover();
            }
            self.is_done = is_done();
            if self.is_done {
                break;
            }
            if moved {
                (idle_since, idle_polls, yields) = (None, 0, 0);
                wants_yield = election.has_followers();
                continue;
            }
            idle_polls += 1;
            if should_spin && !wants_yield && idle_polls % POLLS_PER_CLOCK != 0 {
                std::hint::spin_loop();
                continue;
            }
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            if !should_spin || idle >= SPIN && (yields >= LEAST_YIELDS || is_host_busy) {
                break;
            }
            wants_yield = idle >= POLITE_AFTER || election.has_followers();
            std::hint::spin_loop();
        }
        if should_spin {
            spins.learn(self.is_done);
        }
    }
}

impl<L: Pollable> Drop for Waiter<'_, L> {
    #[inline(always)]
    fn drop(&mut self) {
        let election = &self.io_thread.election;
        let is_last = match self.role {
            Role::Spinner => election.stop_spinning(),
            Role::Follower => election.stop_following(),
        };
        if !is_last {
            return;
        }
        if unlikely(!self.is_done) && election.uncover() {
            self.io_thread.wake_now();
        } else if unlikely(election.hands_over() || self.links.has_unannounced_work()) {
            self.io_thread.wake_soon();
        }
    }
}
