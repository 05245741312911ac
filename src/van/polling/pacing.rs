//! Lets a peer that streams small messages get ahead of the thread that polls for them.
//!
//! Each look at a ring takes cache lines from the writer, whose next message then waits for them. A reader that keeps up
//! would so cost the writer more than all its own work.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A single message may be a round trip, which a pause would only delay. Handling a longer batch is pause enough.
const SHORT_BATCH: Range<u32> = 2..16;
const SHORT_BATCH_BYTES: usize = 4 << 10;
const PAUSE: Duration = Duration::from_nanos(500);

/// Threads may lose each other's updates, which costs or saves one pause.
#[derive(Default)]
pub(crate) struct Pacing {
    is_due: AtomicBool,
}

impl Pacing {
    /// Says how many small messages a link has just delivered at once, and their bytes.
    #[inline]
    pub fn note_batch(&self, messages: u32, bytes: usize) {
        if messages > 0 {
            self.is_due.store(SHORT_BATCH.contains(&messages) && bytes < SHORT_BATCH_BYTES, Relaxed);
        }
    }

    /// Spins for a moment, once after each short batch.
    #[inline]
    pub fn pause(&self) {
        if self.is_due.load(Relaxed) {
            self.is_due.store(false, Relaxed);
            let began = Instant::now();
            while began.elapsed() < PAUSE {
                std::hint::spin_loop();
            }
        }
    }
}
