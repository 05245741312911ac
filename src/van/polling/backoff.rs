//! Whether waiting by spinning, or by yielding, pays on this host at the moment.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use crate::message::SMALL_BYTES;

/// After this many spins in vain, only one wait in 2 to that power still tries.
const MAX_MISSES: u32 = 6;
/// A yield that loses this much has given a time slice, which is never shorter, to a thread that computes. One that
/// sleeps instead is let in as soon as it is woken.
const SLOW_YIELD: Duration = Duration::from_micros(700);
/// Each message that arrives during a yield, and each yield of another thread, excuses this much of it. Sleeping would
/// have cost as much.
const TIME_PER_EVENT: Duration = Duration::from_micros(15);
/// Each byte of a large message excuses a nanosecond of later losses, up to this many. Under such traffic it is the
/// job's own threads that keep the cores, and they are spread over them only as long as none sleeps.
const MOST_EXCUSING_BYTES: u64 = 16 << 20;
/// Slow yields may take one part in this many of all time.
const YIELD_SHARE: u32 = 64;
/// They may lose this much at once, since any host has a hiccup now and then.
const YIELD_ALLOWANCE: Duration = Duration::from_millis(2);
/// A longer loss counts as this long, since the process may just have been stopped.
const LONGEST_LOSS: Duration = Duration::from_millis(16);

/// Spins less often while spins end without a result. Threads may lose each other's updates, which costs one spin.
#[derive(Default)]
pub(crate) struct SpinBackoff {
    misses: AtomicU32,
    skips: AtomicU32,
}

impl SpinBackoff {
    pub fn should_spin(&self) -> bool {
        let skips = self.skips.load(Relaxed);
        if skips > 0 {
            self.skips.store(skips - 1, Relaxed);
        }
        skips == 0
    }

    pub fn learn(&self, has_paid: bool) {
        let before = self.misses.load(Relaxed);
        let misses = if has_paid { 0 } else { (before + 1).min(MAX_MISSES) };
        if before > 0 || misses > 0 {
            self.misses.store(misses, Relaxed);
            self.skips.store((1 << misses) / 2 - u32::from(misses > 0), Relaxed);
        }
    }
}

/// A yield that has ended, and is yet to be judged.
#[must_use]
pub(crate) struct Yield {
    began: Instant,
    ended: Instant,
    events_before: u32,
}

/// Yields only as long as that costs little time.
pub(crate) struct YieldBackoff {
    born: Instant,
    /// The microsecond of its life at which the losses so far will be within their share.
    paid_at: AtomicU64,
    /// Threads may lose each other's counts, here and in `excusing_bytes`. Both are only estimates.
    events: AtomicU32,
    excusing_bytes: AtomicU64,
}

impl YieldBackoff {
    pub fn new() -> Self {
        Self { born: Instant::now(), paid_at: 0.into(), events: 0.into(), excusing_bytes: 0.into() }
    }

    fn micros(&self, instant: Instant) -> u64 {
        (instant - self.born).as_micros() as u64
    }

    fn is_allowed(&self, now: Instant) -> bool {
        self.paid_at.load(Relaxed) <= self.micros(now + YIELD_ALLOWANCE * YIELD_SHARE)
    }

    #[inline]
    pub fn note_events(&self, count: u32) {
        self.events.store(self.events.load(Relaxed).wrapping_add(count), Relaxed);
    }

    #[inline]
    pub fn note_arrival(&self, bytes: usize) {
        self.note_events(1);
        if bytes > SMALL_BYTES {
            let sum = self.excusing_bytes.load(Relaxed) + bytes as u64;
            self.excusing_bytes.store(sum.min(MOST_EXCUSING_BYTES), Relaxed);
        }
    }

    /// Lets other threads have this core, unless they have lately kept it for long.
    pub fn try_yield(&self) -> Option<Yield> {
        let (began, events_before) = (Instant::now(), self.events.load(Relaxed));
        if !self.is_allowed(began) {
            return None;
        }
        self.note_events(1);
        std::thread::yield_now();
        Some(Yield { began, ended: Instant::now(), events_before })
    }

    /// Counts what a yield has lost. A thread that polls does so first, to see what has arrived meanwhile.
    pub fn judge(&self, Yield { began, ended, events_before }: Yield) {
        let events = (self.events.load(Relaxed).wrapping_sub(events_before) as i32).max(0) as u32;
        let loss = (ended - began).saturating_sub(TIME_PER_EVENT * events);
        // Every thread that was yielding sees the same hiccup, and it counts only until yields are forbidden.
        if loss < SLOW_YIELD || !self.is_allowed(began) {
            return;
        }
        let (nanos, excused) = (loss.min(LONGEST_LOSS).as_nanos() as u64, self.excusing_bytes.load(Relaxed));
        self.excusing_bytes.store(excused.saturating_sub(nanos), Relaxed);
        let price = Duration::from_nanos(nanos.saturating_sub(excused)) * YIELD_SHARE;
        let paid_at = self.paid_at.load(Relaxed).max(self.micros(ended)) + price.as_micros() as u64;
        self.paid_at.store(paid_at, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of ten seconds that a thread spends in such yields, if it yields whenever it may.
    fn share_of_yields(length: Duration, messages: u32, bytes: usize) -> f64 {
        let backoff = YieldBackoff::new();
        let (mut now, mut yielded) = (backoff.born, Duration::ZERO);
        while now < backoff.born + Duration::from_secs(10) {
            if backoff.is_allowed(now) {
                let events_before = backoff.events.load(Relaxed);
                (0..messages).for_each(|_| backoff.note_arrival(bytes));
                backoff.judge(Yield { began: now, ended: now + length, events_before });
                yielded += length;
            }
            now += length;
        }
        yielded.as_secs_f64() / 10.0
    }

    #[test]
    fn only_quick_or_fruitful_yields_go_on_without_a_pause() {
        assert!(share_of_yields(Duration::from_micros(50), 0, 0) > 0.99);
        assert!(share_of_yields(Duration::from_millis(3), 300, 64) > 0.99);
        assert!(share_of_yields(Duration::from_millis(3), 4, 1 << 20) > 0.99);
        assert!((0.01..0.02).contains(&share_of_yields(Duration::from_millis(3), 1, 64)));
    }
}
