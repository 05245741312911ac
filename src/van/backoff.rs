//! Whether waiting by spinning, or by yielding, pays on this host at the moment.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

/// After this many spins in vain, only one wait in 2 to that power still tries.
const MAX_MISSES: u32 = 6;
/// A yield that takes this long has given a time slice to a thread that computes. One that sleeps instead is let in as
/// soon as it is woken.
const SLOW_YIELD: Duration = Duration::from_micros(300);
/// Slow yields may take one part in this many of all time.
const YIELD_SHARE: u32 = 64;
/// So many of them may come at once, since any host has a hiccup now and then.
const YIELD_ALLOWANCE: Duration = Duration::from_millis(2);
/// A longer one counts as this long, since the process may just have been stopped.
const SLOWEST_YIELD: Duration = Duration::from_millis(16);

/// Spins less often while spins end without a result. Only the thread that spins uses it.
#[derive(Default)]
pub(super) struct SpinBackoff {
    misses: AtomicU32,
    skips: AtomicU32,
}

impl SpinBackoff {
    pub fn should_spin(&self) -> bool {
        let skips = self.skips.load(Relaxed);
        self.skips.store(skips.saturating_sub(1), Relaxed);
        skips == 0
    }

    pub fn learn(&self, has_paid: bool) {
        let misses = if has_paid { 0 } else { (self.misses.load(Relaxed) + 1).min(MAX_MISSES) };
        self.misses.store(misses, Relaxed);
        self.skips.store((1 << misses) / 2 - u32::from(misses > 0), Relaxed);
    }
}

/// Yields only as long as that costs little time.
pub(super) struct YieldBackoff {
    born: Instant,
    /// The microsecond of its life at which the slow yields so far will be within their share.
    paid_at: AtomicU64,
}

impl YieldBackoff {
    pub fn new() -> Self {
        Self { born: Instant::now(), paid_at: 0.into() }
    }

    fn micros(&self, instant: Instant) -> u64 {
        (instant - self.born).as_micros() as u64
    }

    fn is_allowed(&self, now: Instant) -> bool {
        self.paid_at.load(Relaxed) <= self.micros(now + YIELD_ALLOWANCE * YIELD_SHARE)
    }

    fn count(&self, began: Instant, ended: Instant) {
        if ended - began >= SLOW_YIELD {
            let price = (ended - began).min(SLOWEST_YIELD) * YIELD_SHARE;
            // Two threads may lose one another's count, which costs one more slow yield.
            let paid_at = self.paid_at.load(Relaxed).max(self.micros(ended)) + price.as_micros() as u64;
            self.paid_at.store(paid_at, Relaxed);
        }
    }

    /// Lets other threads have this core, unless they have lately kept it for long. Returns whether it has.
    pub fn try_yield(&self) -> bool {
        let began = Instant::now();
        if !self.is_allowed(began) {
            return false;
        }
        std::thread::yield_now();
        self.count(began, Instant::now());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of ten seconds that goes to yields of this length, for a thread that yields whenever it may.
    fn share_of_yields(length: Duration) -> f64 {
        let backoff = YieldBackoff::new();
        let (mut now, mut yielded) = (backoff.born, Duration::ZERO);
        while now < backoff.born + Duration::from_secs(10) {
            if backoff.is_allowed(now) {
                backoff.count(now, now + length);
                yielded += length;
            }
            now += length;
        }
        yielded.as_secs_f64() / 10.0
    }

    #[test]
    fn only_quick_yields_go_on_without_a_pause() {
        assert!(share_of_yields(Duration::from_micros(50)) > 0.99);
        assert!((0.01..0.02).contains(&share_of_yields(Duration::from_millis(3))));
    }
}
