//! Finds a shard's row by its key, in at most 6 bytes for each row.
//!
//! It is a hash table with linear probing that holds no keys: a slot has a row's number and a few bits of its key. A general
//! hash map would double when it grows, and take more than narrow rows themselves.

use super::prefetch::prefetch;
use crate::Key;
use crate::table::keys::SHARDS;

/// What it takes for each row, at most, once it is past its first size.
pub(super) const BYTES_PER_ROW: usize = 6;
const TAG_BITS: u32 = 6;
const MOST_ROWS: usize = (1 << (u32::BITS - TAG_BITS)) - 1;
const EMPTY: u32 = 0;

#[derive(Default)]
pub(super) struct Index {
    slots: Box<[u32]>,
}

impl Index {
    /// An index of the rows with these keys, and with room for a quarter more.
    pub fn of(keys: impl ExactSizeIterator<Item = Key>) -> Self {
        let mut index = Self { slots: vec![EMPTY; (keys.len() * BYTES_PER_ROW / 4).max(16)].into() };
        keys.enumerate().for_each(|(row, key)| index.insert(key, row));
        index
    }

    pub fn has_room_for(&self, rows: usize) -> bool {
        rows * 6 <= self.slots.len() * 5
    }

    /// A key's first slot and its tag, from bits that choose neither its shard nor its server.
    #[inline]
    fn locate(&self, key: Key) -> (usize, u32) {
        let bits = key / SHARDS as Key;
        let slot = (u64::from((bits >> TAG_BITS) as u32) * self.slots.len() as u64) >> u32::BITS;
        (slot as usize, bits as u32 % (1 << TAG_BITS))
    }

    #[inline]
    fn next(&self, slot: usize) -> usize {
        if slot + 1 == self.slots.len() { 0 } else { slot + 1 }
    }

    #[inline]
    pub fn prefetch(&self, key: Key) {
        prefetch(self.slots.get(self.locate(key).0).map(std::slice::from_ref).unwrap_or_default());
    }

    /// The first row that may have this key, and that `has_key` accepts.
    #[inline]
    pub fn find(&self, key: Key, has_key: impl Fn(usize) -> bool) -> Option<usize> {
        let (mut slot, tag) = self.locate(key);
        while let Some(&entry) = self.slots.get(slot).filter(|&&entry| entry != EMPTY) {
            let row = (entry >> TAG_BITS) as usize - 1;
            if entry % (1 << TAG_BITS) == tag && has_key(row) {
                return Some(row);
            }
            slot = self.next(slot);
        }
        None
    }

    /// The key is new, and there is room for it.
    pub fn insert(&mut self, key: Key, row: usize) {
        assert!(
            row < MOST_ROWS,
            "a table has 4 billion rows on one server, which is the most. Use more servers"
        );
        let (mut slot, tag) = self.locate(key);
        while self.slots[slot] != EMPTY {
            slot = self.next(slot);
        }
        self.slots[slot] = (row as u32 + 1) << TAG_BITS | tag;
    }
}
