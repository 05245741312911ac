//! The lock-free agreement on who polls the links, by which no work is left with nobody to do it.
//!
//! Each side first announces itself and then looks at the other, with a fence between. So of a thread that
//! makes work and one that stops polling, at least one sees the other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(all(test, feature = "loom-models")))]
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};

#[cfg(all(test, feature = "loom-models"))]
use loom::sync::atomic::{AtomicBool, AtomicUsize, fence};

#[derive(Default)]
pub(super) struct Duty {
    /// One thread spins at a time.
    is_spinning: AtomicBool,
    /// Whether a spinner has been here lately and is expected back.
    is_covered: AtomicBool,
    was_visited: AtomicBool,
    stands_by: AtomicBool,
    /// Sleeping waiters, and requests whose callbacks nobody need wait for.
    expecting: AtomicUsize,
    is_timer_set: AtomicBool,
    ignores_spinners: AtomicBool,
}

impl Duty {
    pub fn start_spinning(&self) -> bool {
        !self.is_spinning.swap(true, Acquire)
    }

    /// Look for work afterwards.
    pub fn stop_spinning(&self) {
        self.is_spinning.store(false, Release);
        fence(SeqCst);
    }

    pub fn is_spinning(&self) -> bool {
        self.is_spinning.load(Relaxed) && !self.ignores_spinners.load(Relaxed)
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
        !self.is_spinning.load(Acquire) && self.uncover()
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
            let shared = Arc::new((Duty::default(), AtomicBool::new(false)));
            assert!(shared.0.claim_timer());
            let start = |role: fn(&Duty, &AtomicBool) -> bool| {
                let shared = shared.clone();
                thread::spawn(move || role(&shared.0, &shared.1))
            };
            let sender = start(|duty, has_output| {
                has_output.swap(true, Relaxed);
                duty.lacks_poller() && duty.claim_timer()
            });
            let spinner = start(|duty, has_output| {
                assert!(duty.start_spinning());
                duty.stop_spinning();
                has_output.load(Relaxed) && duty.claim_timer()
            });
            let (duty, has_output) = &*shared;
            duty.note_expiry();
            let is_written = !duty.is_spinning() && has_output.load(Relaxed);
            assert!(sender.join().unwrap() | spinner.join().unwrap() | is_written);
        });
    }

    #[test]
    fn the_io_thread_does_not_stand_by_for_a_spinner_that_has_left_a_sleeper() {
        loom::model(|| {
            let duty = Arc::new(Duty::default());
            assert!(duty.start_spinning());
            duty.cover();
            let start = |role: fn(&Duty) -> bool| {
                let duty = duty.clone();
                thread::spawn(move || role(&duty))
            };
            let sleeper = start(Duty::expect_more);
            let spinner = start(|duty| {
                duty.stop_spinning();
                duty.hands_over()
            });
            let watches = !duty.begin_standby();
            assert!(sleeper.join().unwrap() | spinner.join().unwrap() | watches);
        });
    }
}
