//! An array of equally long records that grows in pieces, and so never needs its memory twice.

use std::ops::Range;

use super::extent::{EXTENT_WORDS, Extent};

/// The first records, up to this many words or else one, are on the heap. So a small table maps nothing.
const HEAD_WORDS: usize = 4096;
/// A huge page makes its unused end resident too. That may add one part in this many to the records' memory.
const MOST_WASTE: usize = 32;

pub(super) struct Records {
    head: Vec<u32>,
    extents: Vec<Extent>,
    record_words: usize,
    in_head: usize,
    in_extent: u32,
    len: usize,
}

impl Records {
    pub fn new(record_words: usize) -> Self {
        let (in_head, in_extent) = ((HEAD_WORDS / record_words).max(1), (EXTENT_WORDS / record_words) as u32);
        Self { head: Vec::new(), extents: Vec::new(), record_words, in_head, in_extent, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// A record's extent, unless it is in the head, and its words there.
    #[inline]
    fn locate(&self, index: usize) -> (Option<usize>, Range<usize>) {
        let (extent, place) = match index.checked_sub(self.in_head).map(|rest| rest as u32) {
            Some(rest) => (Some((rest / self.in_extent) as usize), (rest % self.in_extent) as usize),
            None => (None, index),
        };
        (extent, place * self.record_words..(place + 1) * self.record_words)
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u32] {
        let (extent, words) = self.locate(index);
        &extent.map_or(&self.head[..], |extent| self.extents[extent].words())[words]
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> &mut [u32] {
        let (extent, words) = self.locate(index);
        &mut extent.map_or(&mut self.head[..], |extent| self.extents[extent].words_mut())[words]
    }

    /// Adds a record with any content.
    pub fn push(&mut self) -> &mut [u32] {
        match self.locate(self.len) {
            (None, words) => self.head.resize(words.end, 0),
            (Some(extent), words) => {
                if extent == self.extents.len() {
                    self.extents.push(Extent::new());
                }
                // The ends of the earlier extents, which no record fits in, are resident as well.
                let unused = EXTENT_WORDS - words.end + extent * (EXTENT_WORDS % self.record_words);
                if unused * MOST_WASTE <= self.len * self.record_words {
                    self.extents[extent].make_huge(words.start);
                }
            }
        }
        self.len += 1;
        self.get_mut(self.len - 1)
    }

    /// Moves the last record into the place of this one.
    pub fn swap_remove(&mut self, index: usize) {
        self.len -= 1;
        let ((source, from), (target, to)) = (self.locate(self.len), self.locate(index));
        match (source, target) {
            (None, _) => self.head.copy_within(from, to.start),
            (Some(source), None) => self.head[to].copy_from_slice(&self.extents[source].words()[from]),
            (Some(source), Some(target)) => match self.extents.get_disjoint_mut([source, target]) {
                Ok([source, target]) => target.words_mut()[to].copy_from_slice(&source.words()[from]),
                Err(_) => self.extents[source].words_mut().copy_within(from, to.start),
            },
        }
    }

    /// Gives back the memory that records no longer use.
    pub fn shrink(&mut self) {
        let (extent, next) = self.locate(self.len);
        self.extents.truncate(extent.map_or(0, |extent| extent + 1));
        if let Some(last) = extent.and_then(|extent| self.extents.get_mut(extent)) {
            last.release_from(next.start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::keys::mix;

    #[test]
    fn records_follow_a_vector_across_the_head_and_several_extents() {
        for words in [1, 34, 5000, 3 << 16] {
            let (mut records, mut model, most) =
                (Records::new(words), Vec::new(), 3 * EXTENT_WORDS / words + 2);
            for kept in [most / 2, 1, 0] {
                while model.len() < most {
                    model.push(mix(model.len() as u64 + kept as u64) as u32);
                    records.push().fill(model[model.len() - 1]);
                }
                while model.len() > kept {
                    let index = mix(model.len() as u64) as usize % model.len();
                    model.swap_remove(index);
                    records.swap_remove(index);
                }
                records.shrink();
                assert!(records.extents.len() <= kept * words / EXTENT_WORDS + 2);
                let ends =
                    (0..records.len()).map(|index| [0, words - 1].map(|word| records.get(index)[word]));
                assert!(ends.eq(model.iter().map(|&value| [value; 2])), "{words} words, {kept} kept");
            }
        }
    }
}
