//! The lock-free protocol of one ring: how far each side has come, and which side wants a doorbell.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(all(test, feature = "loom-models")))]
use std::sync::atomic::{AtomicU64, fence};

#[cfg(all(test, feature = "loom-models"))]
use loom::sync::atomic::{AtomicU64, fence};

use crate::base::sys::CachePadded;

/// A running total of bytes that one side advances and the other watches. Any bit pattern is valid.
#[derive(Default)]
#[repr(C)]
pub(super) struct Cursor {
    total: CachePadded<AtomicU64>,
    watcher_sleeps: CachePadded<AtomicU64>,
}

impl Cursor {
    pub fn total(&self) -> u64 {
        self.total.load(Acquire)
    }

    /// Publishes a new total to a watcher that is awake. `advance` must follow.
    pub fn advance_quietly(&self, total: u64) {
        self.total.store(total, Release);
    }

    /// Publishes a new total, and returns whether the watcher needs its doorbell.
    pub fn advance(&self, total: u64) -> bool {
        self.advance_quietly(total);
        // With the fence in `ask_for_doorbell`: either the watcher sees the total, or we see its wish.
        fence(SeqCst);
        self.watcher_sleeps.load(Relaxed) != 0 && self.watcher_sleeps.swap(0, Relaxed) != 0
    }

    /// Asks for a doorbell at the next advance. Read the total again afterwards.
    pub fn ask_for_doorbell(&self) {
        self.watcher_sleeps.swap(1, Relaxed);
        fence(SeqCst);
    }
}

#[cfg(all(test, feature = "loom-models"))]
mod loom_models {
    use loom::cell::UnsafeCell;
    use loom::sync::{Arc, Notify};
    use loom::thread;

    use super::*;

    /// A ring of one byte, so that each side must wait for the other at every step.
    #[derive(Default)]
    struct Tiny {
        written: Cursor,
        read: Cursor,
        byte: UnsafeCell<u64>,
        reader_doorbell: Notify,
        writer_doorbell: Notify,
    }

    fn sleep_until(cursor: &Cursor, total: u64, doorbell: &Notify) {
        while cursor.total() < total {
            cursor.ask_for_doorbell();
            if cursor.total() < total {
                doorbell.wait();
            }
        }
    }

    #[test]
    fn a_watcher_that_misses_a_quiet_advance_is_woken_by_the_next() {
        loom::model(|| {
            let ring = Arc::new(Tiny::default());
            let writer = thread::spawn({
                let ring = ring.clone();
                move || sleep_until(&ring.read, 1, &ring.writer_doorbell)
            });
            ring.read.advance_quietly(1);
            if ring.read.advance(2) {
                ring.writer_doorbell.notify();
            }
            writer.join().unwrap();
        });
    }

    #[test]
    fn no_doorbell_is_lost_and_no_byte_is_raced() {
        // Without a bound, the loops make the search take minutes.
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let ring = Arc::new(Tiny::default());
            let writer = thread::spawn({
                let ring = ring.clone();
                move || {
                    for total in 1..=2 {
                        sleep_until(&ring.read, total - 1, &ring.writer_doorbell);
                        // SAFETY: loom fails the test if the reader could be using the byte.
                        ring.byte.with_mut(|byte| unsafe { *byte = total });
                        if ring.written.advance(total) {
                            ring.reader_doorbell.notify();
                        }
                    }
                }
            });
            for total in 1..=2 {
                sleep_until(&ring.written, total, &ring.reader_doorbell);
                // SAFETY: loom fails the test if the writer could be using the byte.
                assert_eq!(ring.byte.with(|byte| unsafe { *byte }), total);
                if ring.read.advance(total) {
                    ring.writer_doorbell.notify();
                }
            }
            writer.join().unwrap();
        });
    }
}
