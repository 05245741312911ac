//! How a thread waits before it sleeps. Waking a thread costs far more than a message, so one waiting thread, the
//! spinner, polls the links itself. The others follow: they yield to each other, and one takes over when it leaves.

use std::time::{Duration, Instant};

use super::Van;
use crate::backend::Sink;

/// How long the spinner polls in vain before it sleeps.
const SPIN: Duration = Duration::from_micros(200);
/// From then on it yields between polls, since the thread that it waits for may need its core.
const POLITE_AFTER: Duration = Duration::from_micros(5);
/// How long a follower yields in vain before it sleeps. It does no work, and there may be many.
const FOLLOW: Duration = Duration::from_micros(50);
/// Neither sleeps before it has yielded this often. Among many threads, one yield can outlast either time.
const LEAST_YIELDS: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Spinner,
    Follower,
}

/// A thread that waits without sleeping. However that ends, also by a panic, the links are not left unwatched.
struct Waiter<'a> {
    van: &'a Van,
    role: Role,
    is_done: bool,
}

impl<'a> Waiter<'a> {
    /// `None` if the thread had better sleep.
    fn new(van: &'a Van) -> Option<Self> {
        let role = if van.driver.duty.start_spinning() {
            Role::Spinner
        } else if van.driver.follows.should_spin() {
            van.driver.duty.start_following();
            Role::Follower
        } else {
            return None;
        };
        Some(Self { van, role, is_done: false })
    }

    /// Yields until it is done, becomes the spinner, or that no longer pays.
    fn follow(&mut self, is_done: &impl Fn() -> bool) {
        let (driver, began) = (&self.van.driver, Instant::now());
        for yields in 0.. {
            if yields >= LEAST_YIELDS && began.elapsed() >= FOLLOW {
                return driver.follows.learn(false);
            }
            let Some(yielded) = driver.yields.try_yield() else { return };
            driver.yields.judge(yielded);
            self.is_done = is_done();
            if self.is_done {
                return driver.follows.learn(true);
            }
            if driver.duty.take_over() {
                self.role = Role::Spinner;
                return;
            }
        }
    }

    /// Polls until it is done, or that no longer pays.
    fn spin(&mut self, sink: &impl Sink, is_done: &impl Fn() -> bool) {
        let driver = &self.van.driver;
        let should_spin = driver.spins.should_spin() || driver.duty.has_followers();
        let (mut idle_since, mut yields) = (None, 0);
        // Followers get their turn before each poll, so that their requests share a write.
        let mut wants_yield = driver.duty.has_followers();
        loop {
            let yielded = if wants_yield { driver.yields.try_yield() } else { None };
            let is_host_busy = wants_yield && yielded.is_none();
            let moved = self.van.poll(sink);
            if let Some(yielded) = yielded {
                driver.yields.judge(yielded);
                yields += 1;
            }
            if should_spin || moved {
                driver.duty.cover();
            }
            self.is_done = is_done();
            if self.is_done {
                break;
            }
            if moved {
                (idle_since, yields) = (None, 0);
                wants_yield = driver.duty.has_followers();
                continue;
            }
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            if !should_spin || idle >= SPIN && (yields >= LEAST_YIELDS || is_host_busy) {
                break;
            }
            wants_yield = idle >= POLITE_AFTER || driver.duty.has_followers();
            std::hint::spin_loop();
        }
        if should_spin {
            driver.spins.learn(self.is_done);
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let driver = &self.van.driver;
        let is_last = match self.role {
            Role::Spinner => driver.duty.stop_spinning(),
            Role::Follower => driver.duty.stop_following(),
        };
        if !is_last {
            return;
        }
        if !self.is_done && driver.duty.uncover() {
            driver.kick();
        } else if driver.duty.hands_over() || self.van.has_chores() {
            driver.nudge();
        }
    }
}

impl Van {
    /// Waits without sleeping until `is_done`, or for as long as that pays. Returns whether it is done.
    pub fn spin(&self, sink: &impl Sink, is_done: impl Fn() -> bool) -> bool {
        let Some(mut waiter) = Waiter::new(self) else { return false };
        if waiter.role == Role::Follower {
            waiter.follow(&is_done);
        }
        if waiter.role == Role::Spinner {
            waiter.spin(sink, &is_done);
        }
        waiter.is_done
    }
}
