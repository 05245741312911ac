//! The rows behind one lock.

use bytemuck::{cast_slice, cast_slice_mut};

use super::index::{self, Index};
use super::prefetch::prefetch;
use super::records::Records;
use crate::Key;

/// A record starts with its key.
const KEY_WORDS: usize = 2;

/// A row as a checkpoint has it.
pub(in crate::table) struct StoredRow<'a> {
    pub key: Key,
    /// The values, and then the optimiser's state.
    pub floats: &'a [f32],
    pub idle_steps: u32,
}

pub(super) struct Shard {
    index: Index,
    records: Records,
    /// For each row, the low bits of the step at which it was last used. Only rows that can expire have one.
    last_used: Option<Records>,
}

impl Shard {
    pub fn new(width: usize) -> Self {
        Self { index: Index::default(), records: Records::new(KEY_WORDS + width), last_used: None }
    }

    /// What a row takes, with its key and its share of the index.
    pub fn row_bytes(width: usize, can_expire: bool) -> u64 {
        (4 * (KEY_WORDS + width + usize::from(can_expire)) + index::BYTES_PER_ROW) as u64
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    #[inline]
    fn key(&self, row: usize) -> Key {
        let record = self.records.get(row);
        Key::from(record[0]) | Key::from(record[1]) << 32
    }

    #[inline]
    pub fn find(&self, key: Key) -> Option<usize> {
        self.index.find(key, |row| self.key(row) == key)
    }

    #[inline]
    pub fn prefetch_slot(&self, key: Key) {
        self.index.prefetch(key);
    }

    /// Prefetches the key and the first floats of the row that most likely has this key.
    #[inline]
    pub fn prefetch_row(&self, key: Key, floats: usize) {
        if let Some(row) = self.index.find(key, |_| true) {
            prefetch(&self.records.get(row)[..KEY_WORDS + floats]);
            self.last_used.iter().for_each(|last_used| prefetch(last_used.get(row)));
        }
    }

    #[inline]
    pub fn floats_mut(&mut self, row: usize) -> &mut [f32] {
        cast_slice_mut(&mut self.records.get_mut(row)[KEY_WORDS..])
    }

    /// Adds a row for a new key, with any floats.
    pub fn insert(&mut self, key: Key, step: u64) -> usize {
        let row = self.len();
        if !self.index.has_room_for(row + 1) {
            self.rebuild_index();
        }
        self.index.insert(key, row);
        self.records.push()[..KEY_WORDS].copy_from_slice(&[key as u32, (key >> 32) as u32]);
        if let Some(last_used) = &mut self.last_used {
            last_used.push()[0] = step as u32;
        }
        row
    }

    fn rebuild_index(&mut self) {
        // Freed first, so that the new one can have its memory.
        self.index = Index::default();
        self.index = Index::of((0..self.len()).map(|row| self.key(row)));
    }

    /// Starts or stops keeping the time of each row's last use.
    pub fn track_use(&mut self, is_wanted: bool, step: u64) {
        if !is_wanted {
            self.last_used = None;
        } else if self.last_used.is_none() {
            let last_used = self.last_used.insert(Records::new(1));
            (0..self.records.len()).for_each(|_| last_used.push()[0] = step as u32);
        }
    }

    #[inline]
    pub fn idle_steps(&self, row: usize, step: u64) -> u32 {
        self.last_used.as_ref().map_or(0, |last_used| (step as u32).wrapping_sub(last_used.get(row)[0]))
    }

    #[inline]
    pub fn note_use(&mut self, row: usize, step: u64) {
        if let Some(last_used) = &mut self.last_used {
            last_used.get_mut(row)[0] = step as u32;
        }
    }

    /// Drops the rows that have been idle for more than `limit` steps, and returns how many those were.
    pub fn evict(&mut self, limit: u32, step: u64) -> usize {
        let before = self.len();
        for row in (0..before).rev() {
            if self.idle_steps(row, step) > limit {
                self.records.swap_remove(row);
                self.last_used.iter_mut().for_each(|last_used| last_used.swap_remove(row));
            }
        }
        if self.len() < before {
            [&mut self.records].into_iter().chain(&mut self.last_used).for_each(Records::shrink);
            self.rebuild_index();
        }
        before - self.len()
    }

    pub fn rows(&self, first: usize, step: u64) -> impl Iterator<Item = StoredRow<'_>> {
        (first..self.len()).map(move |row| StoredRow {
            key: self.key(row),
            floats: cast_slice(&self.records.get(row)[KEY_WORDS..]),
            idle_steps: self.idle_steps(row, step),
        })
    }
}
