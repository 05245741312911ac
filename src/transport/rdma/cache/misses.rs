//! Which unregistered memory is used often enough to be worth a registration.

use std::collections::HashMap;

use crate::memory::IN_PLACE_FROM;

/// Further places are not counted until the next decay.
const MOST_PLACES: usize = 28_000;

/// After so many, the next try comes only when some have been forgiven.
const MOST_TRIES: u8 = 24;

#[derive(Default)]
struct Place {
    /// Since the latest try.
    misses: u32,
    tries: u8,
}

/// How often values have begun at each place, and found it unregistered.
pub(super) struct Misses(HashMap<usize, Place>);

impl Misses {
    pub fn new() -> Self {
        Self(HashMap::with_capacity(MOST_PLACES))
    }

    /// Counts a miss, and returns whether to register now. That is at the second, or with `is_eager` at the first. Then it
    /// is ever more seldom, since such memory finds no room or keeps being freed.
    pub fn note(&mut self, start: usize, is_eager: bool) -> bool {
        let key = start / IN_PLACE_FROM;
        if self.0.len() == MOST_PLACES && !self.0.contains_key(&key) {
            return false;
        }
        let place = self.0.entry(key).or_default();
        place.misses += 1;
        let is_due = place.misses >= if is_eager { 1 } else { 2 } << place.tries;
        if is_due {
            *place = Place { misses: 0, tries: (place.tries + 1).min(MOST_TRIES) };
        }
        is_due
    }

    /// Says that the memory itself cannot be registered, which takes long to find out.
    pub fn note_refusal(&mut self, start: usize) {
        self.0.entry(start / IN_PLACE_FROM).and_modify(|place| place.tries = MOST_TRIES);
    }

    /// Counts afresh at this place.
    pub fn forgive(&mut self, start: usize) {
        self.0.entry(start / IN_PLACE_FROM).and_modify(|place| *place = Place::default());
    }

    /// Forgives half of the tries. Call it seldom.
    pub fn decay(&mut self) {
        if self.0.len() == MOST_PLACES {
            self.0.clear();
        }
        self.0.values_mut().for_each(|place| place.tries /= 2);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_registered_at_its_second_use_and_then_ever_more_seldom() {
        let mut misses = Misses::new();
        let mut tries =
            |start, is_eager| (1..64).filter(|_| misses.note(start, is_eager)).collect::<Vec<_>>();
        assert_eq!(
            [tries(1 << 30, false), tries(1 << 31, true)],
            [vec![2, 6, 14, 30, 62], vec![1, 3, 7, 15, 31, 63]]
        );
        (0..3).for_each(|_| misses.decay());
        assert!(misses.note(1 << 30, false));
    }

    #[test]
    fn more_places_than_are_counted_do_not_displace_each_other() {
        let mut misses = Misses::new();
        let mut round =
            || (0..2 * MOST_PLACES).filter(|place| misses.note(place * IN_PLACE_FROM, false)).count();
        assert_eq!([round(), round()], [0, MOST_PLACES]);
    }
}
