//! A set of the units of one chunk, in which runs that are long enough for a size class can be found.

use std::io;
use std::ops::Range;

use memmap2::MmapMut;

use super::class::{ALIGNMENT, CLASSES, block_bytes};

/// The bytes that one bit stands for.
pub(super) const UNIT: usize = ALIGNMENT;

pub(super) struct Bitmap {
    /// Mapped and not from the heap, so that a pool can grow without a heap allocation.
    words: MmapMut,
    units: usize,
    count: usize,
    /// For each class, the unit before which no run has room for one of its blocks.
    cursors: [usize; CLASSES],
    /// Whether units have been inserted since the cursors were right.
    are_cursors_stale: bool,
}

/// The bits of a word from this one on.
fn bits_from(unit: usize) -> u64 {
    u64::MAX << (unit % 64)
}

impl Bitmap {
    pub fn new(units: usize) -> io::Result<Self> {
        let words = MmapMut::map_anon(units.div_ceil(64) * size_of::<u64>())?;
        Ok(Self { words, units, count: 0, cursors: [0; CLASSES], are_cursors_stale: false })
    }

    pub fn bytes(&self) -> usize {
        self.count * UNIT
    }

    pub fn is_full(&self) -> bool {
        self.count == self.units
    }

    /// Makes this set equal to one of as many units that contains it.
    pub fn fill_from(&mut self, superset: &Self) {
        if self.count < superset.count {
            self.words.copy_from_slice(&superset.words);
            (self.count, self.are_cursors_stale) = (superset.count, true);
        }
    }

    /// Gives these units the state, and returns how many of them had the other.
    fn assign(&mut self, units: Range<usize>, is_set: bool) -> usize {
        let (words, mut changed) = (bytemuck::cast_slice_mut::<u8, u64>(&mut self.words), 0);
        let (mut index, mut mask) = (units.start / 64, bits_from(units.start));
        while index * 64 < units.end {
            if index == units.end / 64 {
                mask &= !bits_from(units.end);
            }
            let flipped = mask & if is_set { !words[index] } else { words[index] };
            // A page of the bitmap takes no memory until it is written.
            if flipped != 0 {
                words[index] ^= flipped;
                changed += flipped.count_ones() as usize;
            }
            (index, mask) = (index + 1, u64::MAX);
        }
        changed
    }

    pub fn insert(&mut self, units: Range<usize>) {
        self.count += self.assign(units, true);
        self.are_cursors_stale = true;
    }

    pub fn remove(&mut self, units: Range<usize>) {
        if self.count > 0 {
            self.count -= self.assign(units, false);
        }
    }

    /// The first of these units that has the state, or else their end.
    fn first(&self, units: Range<usize>, is_set: bool) -> usize {
        let words = bytemuck::cast_slice::<u8, u64>(&self.words);
        let (mut index, mut mask) = (units.start / 64, bits_from(units.start));
        while index * 64 < units.end {
            let found = mask & if is_set { words[index] } else { !words[index] };
            if found != 0 {
                return units.end.min(index * 64 + found.trailing_zeros() as usize);
            }
            (index, mask) = (index + 1, u64::MAX);
        }
        units.end
    }

    /// The first run with room for a block of the class, cut off after `most_bytes` if those are more than a block.
    pub fn find(&mut self, class: usize, most_bytes: usize) -> Option<Range<usize>> {
        let least = block_bytes(class) / UNIT;
        if self.count < least {
            return None;
        }
        if std::mem::take(&mut self.are_cursors_stale) {
            self.cursors = [0; CLASSES];
        }
        if self.cursors[class] == self.units {
            return None;
        }
        let mut run = 0..self.cursors[class];
        let run = loop {
            run.start = self.first(run.end..self.units, true);
            run.end = self.first(run.start..self.units.min(run.start + least.max(most_bytes / UNIT)), false);
            if run.is_empty() || run.len() >= least {
                break run;
            }
        };
        for cursor in &mut self.cursors[class..] {
            *cursor = run.start.max(*cursor);
        }
        Some(run).filter(|run| !run.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UNITS: usize = 300;

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn it_finds_what_a_plain_search_finds(
            steps in prop::collection::vec((0..UNITS, 0..140usize, any::<bool>(), 0..16usize), 1..30),
        ) {
            let (mut bitmap, mut model) = (Bitmap::new(UNITS).unwrap(), [false; UNITS]);
            for (start, len, is_set, class) in steps {
                let units = start..UNITS.min(start + len);
                if is_set {
                    bitmap.insert(units.clone());
                } else {
                    bitmap.remove(units.clone());
                }
                model[units].fill(is_set);
                prop_assert_eq!(bitmap.bytes(), UNIT * model.iter().filter(|&&is_set| is_set).count());
                let least = block_bytes(class) / UNIT;
                let first = model.windows(least).position(|run| !run.contains(&false));
                prop_assert_eq!(bitmap.find(class, 0), first.map(|start| start..start + least));
            }
        }
    }
}
