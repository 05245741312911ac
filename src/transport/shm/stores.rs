//! Whether long copies into a ring go through the caches.
//!
//! Between cores that share a cache, that is the fastest way. Between the dies or sockets of a large host, each line must first
//! be taken from the reader's core, and memory is faster. Threads move, and a virtual machine hides its cores' places, so
//! the writer times both ways.

use std::time::Instant;

use crate::base::sys::Stores;

/// A shorter copy is not worth two looks at the clock.
const LEAST_TIMED_BYTES: usize = 16 << 10;
/// One timed copy in this many goes the way that has been worse.
const TRIAL_PERIOD: u32 = 32;
/// Non-temporal stores send the reader to memory, so they must save the writer more than a little.
const LEAST_GAIN: f32 = 1.5;

#[derive(Default)]
pub(super) struct StoreChoice {
    cached: Cost,
    non_temporal: Cost,
    copies: u32,
}

/// The recent nanoseconds for a byte, or 0 before the first copy.
#[derive(Default)]
struct Cost(f32);

impl Cost {
    /// A copy that was preempted counts only as a slow one.
    fn note(&mut self, cost: f32) {
        self.0 = if self.0 == 0.0 { cost } else { self.0 + (cost.min(2.0 * self.0) - self.0) / 4.0 };
    }
}

impl StoreChoice {
    /// Runs a copy of so many bytes with the stores of its choice.
    #[inline]
    pub fn time(&mut self, bytes: usize, copy: impl FnOnce(Stores)) {
        if bytes < LEAST_TIMED_BYTES {
            return copy(Stores::Cached);
        }
        let (stores, began) = (self.next(), Instant::now());
        copy(stores);
        self.note(stores, began.elapsed().as_nanos() as f32 / bytes as f32);
    }

    fn next(&mut self) -> Stores {
        self.copies = self.copies.wrapping_add(1);
        let (Cost(cached), Cost(non_temporal)) = (&self.cached, &self.non_temporal);
        let is_cache_worse = *non_temporal > 0.0 && *cached > LEAST_GAIN * non_temporal;
        let is_trial = self.copies.is_multiple_of(TRIAL_PERIOD);
        if is_cache_worse == is_trial { Stores::Cached } else { Stores::NonTemporal }
    }

    fn note(&mut self, stores: Stores, cost: f32) {
        match stores {
            Stores::Cached => self.cached.note(cost),
            Stores::NonTemporal => self.non_temporal.note(cost),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 3,200 copies go past the caches, once the choice has had 1,000 to learn these costs.
    fn non_temporal_copies(
        choice: &mut StoreChoice,
        mut cached: impl FnMut() -> f32,
        non_temporal: f32,
    ) -> usize {
        let mut copy = || {
            let stores = choice.next();
            choice.note(stores, if stores == Stores::Cached { cached() } else { non_temporal });
            stores
        };
        (0..4200).map(|_| copy()).skip(1000).filter(|&stores| stores == Stores::NonTemporal).count()
    }

    #[test]
    fn the_choice_follows_the_costs_and_keeps_trying_the_other_way() {
        let mut choice = StoreChoice::default();
        let copies = [1.2, 3.0, 0.5, 3.0].map(|cached| non_temporal_copies(&mut choice, || cached, 1.0));
        assert_eq!(copies, [100, 3100, 100, 3100]);
    }

    #[test]
    fn a_preempted_copy_changes_nothing() {
        let mut costs = (1..).map(|copy| if copy % 50 == 0 { 1000.0 } else { 1.0 });
        assert_eq!(non_temporal_copies(&mut StoreChoice::default(), || costs.next().unwrap(), 1.0), 100);
    }
}
