//! Whether long copies go through the caches.
//!
//! Between cores that share a cache, that is the fastest way. Between the dies or sockets of a large host, each line must first
//! be taken from the core that has last read it, and memory is faster. Threads move, and a virtual machine hides its cores'
//! places, so the thread that copies times both ways.

use std::cell::Cell;
use std::time::Instant;

use crate::base::sys::Stores;

/// A shorter copy is not worth two looks at the clock.
pub(super) const LEAST_TIMED_BYTES: usize = 16 << 10;
/// Of this many timed copies, the last `TRIAL_COPIES` go the way that has been worse.
const TRIAL_PERIOD: u32 = 256;
const TRIAL_COPIES: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct StoreChoice {
    /// Non-temporal stores are chosen if cached ones cost this many times as much.
    least_gain: f32,
    cached: Cost,
    non_temporal: Cost,
    copies: u32,
    latest: Stores,
}

/// The recent nanoseconds for a byte, or 0 before the first copy.
#[derive(Clone, Copy)]
struct Cost(f32);

impl Cost {
    /// A copy that was preempted counts only as a slow one.
    fn note(&mut self, cost: f32) {
        self.0 = if self.0 == 0.0 { cost } else { self.0 + (cost.min(2.0 * self.0) - self.0) / 4.0 };
    }
}

impl StoreChoice {
    /// Non-temporal stores send the reader to memory, so they must save the writer more than a little.
    pub const fn for_plain_copies() -> Self {
        Self::new(1.5)
    }

    /// Non-temporal stores take a second copy. Where that is no slower, the reader is on another die and gains from it too.
    pub const fn for_kernel_copies() -> Self {
        Self::new(1.0)
    }

    const fn new(least_gain: f32) -> Self {
        Self { least_gain, cached: Cost(0.0), non_temporal: Cost(0.0), copies: 0, latest: Stores::Cached }
    }

    /// Runs a copy of so many bytes with the stores of its choice.
    #[inline]
    pub fn time<R>(&mut self, bytes: usize, copy: impl FnOnce(Stores) -> R) -> R {
        if bytes < LEAST_TIMED_BYTES {
            return copy(Stores::Cached);
        }
        let (stores, began) = (self.next(), Instant::now());
        let result = copy(stores);
        self.note(stores, began.elapsed().as_nanos() as f32 / bytes as f32);
        result
    }

    /// Does as `time` does with a thread's own choice. That is not borrowed, since a signal handler's `exit` may copy too.
    pub fn time_in<R>(cell: &Cell<Self>, bytes: usize, copy: impl FnOnce(Stores) -> R) -> R {
        let mut choice = cell.get();
        let result = choice.time(bytes, copy);
        cell.set(choice);
        result
    }

    fn next(&mut self) -> Stores {
        self.copies = self.copies.wrapping_add(1);
        let (Cost(cached), Cost(non_temporal)) = (&self.cached, &self.non_temporal);
        let is_cache_worse = *non_temporal > 0.0 && *cached > self.least_gain * non_temporal;
        let is_trial = self.copies % TRIAL_PERIOD >= TRIAL_PERIOD - TRIAL_COPIES;
        if is_cache_worse == is_trial { Stores::Cached } else { Stores::NonTemporal }
    }

    fn note(&mut self, stores: Stores, cost: f32) {
        // The first copy of a kind finds the caches as the other kind has left them.
        if std::mem::replace(&mut self.latest, stores) != stores {
            return;
        }
        match stores {
            Stores::Cached => self.cached.note(cost),
            Stores::NonTemporal => self.non_temporal.note(cost),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 6,400 copies go past the caches, once the choice has had 2,000 to learn these costs.
    fn non_temporal_copies(choice: &mut StoreChoice, mut cost: impl FnMut(Stores) -> f32) -> usize {
        let mut copy = || {
            let stores = choice.next();
            choice.note(stores, cost(stores));
            stores
        };
        (0..8400).map(|_| copy()).skip(2000).filter(|&stores| stores == Stores::NonTemporal).count()
    }

    #[test]
    fn the_choice_follows_the_costs_and_keeps_trying_the_other_way() {
        let mut choice = StoreChoice::for_plain_copies();
        let copies = [1.2, 3.0, 0.5, 3.0].map(|cached| {
            non_temporal_copies(&mut choice, |stores| if stores == Stores::Cached { cached } else { 1.0 })
        });
        assert_eq!(copies, [100, 6300, 100, 6300]);
    }

    #[test]
    fn a_way_is_chosen_although_its_first_copy_is_always_slow() {
        let mut latest = Stores::Cached;
        let cost = |stores| match (std::mem::replace(&mut latest, stores), stores) {
            (_, Stores::Cached) => 1.3,
            (Stores::Cached, Stores::NonTemporal) => 4.0,
            (Stores::NonTemporal, Stores::NonTemporal) => 1.0,
        };
        assert_eq!(non_temporal_copies(&mut StoreChoice::for_kernel_copies(), cost), 6300);
    }

    #[test]
    fn a_preempted_copy_changes_nothing() {
        let mut costs = (1..).map(|copy| if copy % 50 == 0 { 1000.0 } else { 1.0 });
        let cost = |stores| if stores == Stores::Cached { costs.next().unwrap() } else { 1.0 };
        assert_eq!(non_temporal_copies(&mut StoreChoice::for_plain_copies(), cost), 100);
    }
}
