//! Chooses which events are timed, where two looks at the clock would cost a good part of one.

use std::num::NonZeroU8;

/// How many blocks have one length, before it doubles.
const BLOCKS_PER_LENGTH: u16 = 1024;
/// The longest block has 256 events.
const MOST_DOUBLINGS: u8 = 8;

/// How many events a chosen one stands for. It is a power of two, kept as its number of bits.
#[derive(Clone, Copy)]
pub(crate) struct Weight(NonZeroU8);

impl Weight {
    pub fn get(self) -> u32 {
        1 << (self.0.get() - 1)
    }
}

/// Cuts events into blocks, and chooses one of each block at random, to stand for the whole block. So weighted sums are
/// unbiased, even if the events repeat in a pattern. The first blocks have one event each, so rare events are all chosen.
#[derive(Default)]
pub(crate) struct Sampler {
    /// The events before the next chosen one.
    before: u16,
    /// The events of its block that follow the next chosen one.
    after: u16,
    /// The blocks so far that have had the present length.
    blocks: u16,
    doublings: u8,
    random: u64,
}

impl Sampler {
    /// Counts an event, and gives its weight if it is chosen.
    #[inline(always)]
    pub fn choose(&mut self) -> Option<Weight> {
        if self.before == 0 {
            return Some(self.choose_in_next_block());
        }
        self.before -= 1;
        None
    }

    /// Returns the weight of the present block.
    #[cold]
    fn choose_in_next_block(&mut self) -> Weight {
        let weight = Weight(NonZeroU8::MIN.saturating_add(self.doublings));
        self.blocks += 1;
        if self.blocks == BLOCKS_PER_LENGTH {
            (self.blocks, self.doublings) = (0, MOST_DOUBLINGS.min(self.doublings + 1));
        }
        // Knuth's congruential generator, of which only the high bits are good.
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let last = (1 << self.doublings) - 1;
        let place = (self.random >> 48) as u16 & last;
        (self.before, self.after) = (self.after + place, last - place);
        weight
    }

    /// Chooses every event again, until there have been many. Call it about once a second.
    pub fn restart(&mut self) {
        *self = Self { random: self.random, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weights(sampler: &mut Sampler, events: usize) -> Vec<u32> {
        (0..events).map(|_| sampler.choose().map_or(0, Weight::get)).collect()
    }

    #[test]
    fn rare_events_are_all_chosen_also_after_a_flood() {
        let mut sampler = Sampler::default();
        assert_eq!(weights(&mut sampler, 1024), [1; 1024]);
        weights(&mut sampler, 100_000);
        sampler.restart();
        assert_eq!(weights(&mut sampler, 1024), [1; 1024]);
    }

    #[test]
    fn few_events_of_a_flood_stand_for_all_and_for_each_place_in_a_pattern() {
        const EVENTS: u32 = 2_000_000;
        let weights = weights(&mut Sampler::default(), EVENTS as usize);
        assert!(weights.iter().filter(|&&weight| weight > 0).count() < 16_000);
        assert!(weights.iter().sum::<u32>().abs_diff(EVENTS) < 256);
        for place in 0..4 {
            let estimate: u32 = weights.iter().skip(place).step_by(4).sum();
            assert!(estimate.abs_diff(EVENTS / 4) < EVENTS / 64, "{estimate} at {place}");
        }
    }
}
