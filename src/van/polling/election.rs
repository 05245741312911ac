//! The lock-free election of the thread that polls the links, by which no work is left with nobody to do it.
//!
//! Each side first announces itself and then looks at the other, with a fence between. So of a thread that
//! makes work and one that stops polling, at least one sees the other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;
#[cfg(not(all(test, feature = "loom-models")))]
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};

#[cfg(all(test, feature = "loom-models"))]
use loom::sync::atomic::{AtomicBool, AtomicUsize, fence};

const SPINNER: usize = 1;
const FOLLOWER: usize = 2;

#[derive(Default)]
pub(crate) struct Election {
    /// `SPINNER` while a thread polls as it waits, which one does at a time, and `FOLLOWER` for each that waits beside it
    /// without sleeping.
    waiters: AtomicUsize,
    /// Whether a spinner has been here lately and is expected back.
    is_covered: AtomicBool,
    was_visited: AtomicBool,
    stands_by: AtomicBool,
    /// Sleeping waiters, and apps that owe callbacks while their thread sleeps.
    expecting: AtomicUsize,
    is_timer_set: AtomicBool,
    ignores_spinners: AtomicBool,
}

impl Election {
    pub fn start_spinning(&self) -> bool {
        self.waiters.fetch_or(SPINNER, Acquire) & SPINNER == 0
    }

    /// Returns whether no other thread waits. If so, look for work afterwards.
    pub fn stop_spinning(&self) -> bool {
        self.leave(SPINNER)
    }

    pub fn start_following(&self) {
        self.waiters.fetch_add(FOLLOWER, Relaxed);
    }

    /// Returns whether no other thread waits. If so, look for work afterwards.
    pub fn stop_following(&self) -> bool {
        self.leave(FOLLOWER)
    }

    fn leave(&self, role: usize) -> bool {
        let is_last = self.waiters.fetch_sub(role, SeqCst) == role;
        // On x86 the subtraction is a fence already, and every round trip would wait for two more.
        if cfg!(any(not(target_arch = "x86_64"), feature = "loom-models")) {
            fence(SeqCst);
        }
        compiler_fence(SeqCst);
        is_last
    }

    /// Makes a follower the spinner, if there is none.
    pub fn take_over(&self) -> bool {
        let promote = |waiters| (waiters & SPINNER == 0).then(|| waiters - FOLLOWER + SPINNER);
        self.waiters.fetch_update(Acquire, Relaxed, promote).is_ok()
    }

    pub fn has_followers(&self) -> bool {
        self.waiters.load(Relaxed) >= FOLLOWER
    }

    /// Whether a thread polls, or a follower is about to.
    pub fn is_spinning(&self) -> bool {
        self.waiters.load(Relaxed) > 0 && !self.ignores_spinners.load(Relaxed)
    }

    /// Wake the I/O thread afterwards.
    pub fn ignore_spinners(&self) {
        self.ignores_spinners.store(true, Relaxed);
    }

    /// Whether work that was just made needs the I/O thread.
    pub fn lacks_poller(&self) -> bool {
        fence(SeqCst);
        !self.is_spinning()
    }

    /// Whether the I/O thread looks at work that was just made within a tick, without being woken.
    pub fn stands_by(&self) -> bool {
        fence(SeqCst);
        self.stands_by.load(Relaxed)
    }

    /// Whether the caller must set the timer, since no expiry is still to come. Call it after a fence.
    pub fn claim_timer(&self) -> bool {
        !self.is_timer_set.load(Relaxed) && !self.is_timer_set.swap(true, Relaxed)
    }

    /// Look for work afterwards.
    pub fn note_expiry(&self) {
        self.is_timer_set.swap(false, Relaxed);
        fence(SeqCst);
    }

    /// Lets the I/O thread stand by. Only the spinner calls it.
    pub fn cover(&self) {
        self.was_visited.store(true, Relaxed);
        if !self.is_covered.load(Relaxed) {
            self.is_covered.store(true, Relaxed);
        }
    }

    /// Ends the I/O thread's standby, and returns whether it must be woken for that.
    pub fn uncover(&self) -> bool {
        if !self.is_covered.load(Relaxed) || !self.is_covered.swap(false, Relaxed) {
            return false;
        }
        fence(SeqCst);
        self.stands_by.load(Relaxed)
    }

    /// Whether the I/O thread may sleep without watching the links, until `end_standby`.
    pub fn begin_standby(&self) -> bool {
        self.stands_by.store(true, Relaxed);
        fence(SeqCst);
        self.is_covered.load(Relaxed)
    }

    /// After a whole tick without a spinner, none is expected back.
    pub fn end_standby(&self, has_ticked: bool) {
        self.stands_by.store(false, Relaxed);
        if has_ticked && !self.was_visited.swap(false, Relaxed) && !self.is_spinning() {
            self.is_covered.store(false, Relaxed);
        }
    }

    /// Counts something that waits without polling, and returns whether the I/O thread must be woken for it.
    pub fn expect_more(&self) -> bool {
        self.expecting.fetch_add(1, Relaxed);
        fence(SeqCst);
        self.waiters.load(Acquire) == 0 && self.uncover()
    }

    pub fn expect_less(&self) {
        self.expecting.fetch_sub(1, Relaxed);
    }

    /// Whether a spinner that has stopped must wake the I/O thread for those who wait.
    pub fn hands_over(&self) -> bool {
        self.expecting.load(Relaxed) > 0 && self.uncover()
    }
}

#[cfg(all(test, feature = "loom-models"))]
mod loom_models {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    #[test]
    fn output_is_written_or_a_timer_is_set_for_it() {
        loom::model(|| {
            let shared = Arc::new((Election::default(), AtomicBool::new(false)));
            assert!(shared.0.claim_timer());
            let start = |role: fn(&Election, &AtomicBool) -> bool| {
                let shared = shared.clone();
                thread::spawn(move || role(&shared.0, &shared.1))
            };
            let sender = start(|election, has_output| {
                has_output.swap(true, Relaxed);
                election.lacks_poller() && election.claim_timer()
            });
            let spinner = start(|election, has_output| {
                assert!(election.start_spinning());
                election.stop_spinning() && has_output.load(Relaxed) && election.claim_timer()
            });
            let (election, has_output) = &*shared;
            election.note_expiry();
            let is_written = !election.is_spinning() && has_output.load(Relaxed);
            assert!(sender.join().unwrap() | spinner.join().unwrap() | is_written);
        });
    }

    #[test]
    fn the_last_waiter_to_leave_sees_output_that_was_left_to_them() {
        loom::model(|| {
            let shared = Arc::new((Election::default(), AtomicBool::new(false)));
            assert!(shared.0.start_spinning());
            shared.0.start_following();
            let leave = |stop: fn(&Election) -> bool| {
                let shared = shared.clone();
                thread::spawn(move || stop(&shared.0) && shared.1.load(Relaxed))
            };
            let spinner = leave(Election::stop_spinning);
            let follower = leave(|election| {
                if election.take_over() { election.stop_spinning() } else { election.stop_following() }
            });
            shared.1.swap(true, Relaxed);
            let sets_timer = shared.0.lacks_poller();
            assert!(spinner.join().unwrap() | follower.join().unwrap() | sets_timer);
        });
    }

    #[test]
    fn the_io_thread_does_not_stand_by_for_a_spinner_that_has_left_a_sleeper() {
        loom::model(|| {
            let election = Arc::new(Election::default());
            assert!(election.start_spinning());
            election.cover();
            let start = |role: fn(&Election) -> bool| {
                let election = election.clone();
                thread::spawn(move || role(&election))
            };
            let sleeper = start(Election::expect_more);
            let spinner = start(|election| election.stop_spinning() && election.hands_over());
            let watches = !election.begin_standby();
            assert!(sleeper.join().unwrap() | spinner.join().unwrap() | watches);
        });
    }
}
