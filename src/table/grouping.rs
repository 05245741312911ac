//! Turns keys in any order, and with repeats, into distinct keys in the order of their servers and shards.

use super::keys::{Partition, SHARDS, shard_of};
use super::recycler::Buffer;
use crate::Key;

const EMPTY: u32 = u32::MAX;
/// Positions are 32 bits wide.
pub(super) const MOST_KEYS: usize = 1 << 30;

/// Remembers where each of the given keys has gone.
#[derive(Default)]
pub(super) struct Grouping {
    /// For each given key, its position among the grouped ones.
    positions: Vec<u32>,
    /// The position of each server's header, if there are any.
    headers: Vec<u32>,
    distinct: Vec<Key>,
    /// First a hash table of indices into `distinct`, and then for each of those its position.
    slots: Vec<u32>,
    /// For each server and shard, the next position.
    cursors: Vec<u32>,
}

impl Grouping {
    /// Writes the grouped keys to `grouped`. `keys` has `count` items, which is at most [`MOST_KEYS`].
    pub fn group(
        &mut self,
        keys: impl Iterator<Item = Key>,
        count: usize,
        partition: Partition,
        header_keys: usize,
        grouped: &mut Vec<Key>,
    ) {
        self.find_distinct(keys, count);
        // Runs of one shard save a server some locking, which a few keys would not repay.
        let shards = if self.distinct.len() >= partition.servers * SHARDS { SHARDS } else { 1 };
        let Self { positions, headers, distinct, slots, cursors } = self;
        cursors.clear();
        cursors.resize(partition.servers * shards, 0);
        for (bucket, &key) in slots.iter_mut().zip(&*distinct) {
            *bucket = (partition.owner(key) * shards + (shard_of(key) & (shards - 1))) as u32;
            cursors[*bucket as usize] += 1;
        }

        headers.clear();
        let mut next = 0;
        for of_server in cursors.chunks_mut(shards) {
            headers.extend((header_keys > 0).then_some(next));
            next += header_keys as u32;
            for cursor in of_server {
                (*cursor, next) = (next, next + *cursor);
            }
        }
        grouped.resize(next as usize, 0);
        for (rank, &header) in headers.iter().enumerate() {
            grouped[header as usize..][..header_keys].fill(partition.first_key(rank));
        }
        for (slot, &key) in slots.iter_mut().zip(&*distinct) {
            let cursor = &mut cursors[*slot as usize];
            (*slot, grouped[*cursor as usize]) = (*cursor, key);
            *cursor += 1;
        }
        positions.iter_mut().for_each(|position| *position = slots[*position as usize]);
    }

    /// Leaves in `positions` each key's index in `distinct`.
    fn find_distinct(&mut self, keys: impl Iterator<Item = Key>, count: usize) {
        let Self { positions, distinct, slots, .. } = self;
        let mask = (2 * count).next_power_of_two() - 1;
        slots.clear();
        slots.resize(mask + 1, EMPTY);
        distinct.resize(count, 0);
        positions.resize(count, 0);
        let mut found = 0;
        for (position, key) in positions.iter_mut().zip(keys) {
            // An empty slot stands for the next index, which gets the key in advance. That spares a branch on whether the key is
            // new, which no processor can predict.
            distinct[found as usize] = key;
            let mut slot = (key as usize / SHARDS) & mask;
            while distinct[slots[slot].min(found) as usize] != key {
                slot = (slot + 1) & mask;
            }
            *position = slots[slot].min(found);
            slots[slot] = *position;
            found += u32::from(*position == found);
        }
        distinct.truncate(found as usize);
    }

    pub fn headers(&self) -> impl Iterator<Item = usize> {
        self.headers.iter().map(|&position| position as usize)
    }

    /// Puts one row for each given key into `grouped`, which has zeros. Repeats are summed, or else the last one stays. A row
    /// may be shorter than `dim`.
    pub fn gather<'a>(
        &self,
        rows: impl Iterator<Item = &'a [f32]>,
        dim: usize,
        sums: bool,
        grouped: &mut [f32],
    ) {
        for (&position, row) in self.positions.iter().zip(rows) {
            let into = &mut grouped[position as usize * dim..][..row.len()];
            if sums {
                into.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
            } else {
                into.copy_from_slice(row);
            }
        }
    }

    /// Copies each given key's row from `grouped`. The last row of `rows` may be shorter than `dim`.
    pub fn scatter(&self, grouped: &[f32], dim: usize, rows: &mut [f32]) {
        for (&position, row) in self.positions.iter().zip(rows.chunks_mut(dim)) {
            row.copy_from_slice(&grouped[position as usize * dim..][..row.len()]);
        }
    }
}

impl Buffer for Grouping {
    fn bytes(&self) -> usize {
        self.positions.bytes() + self.distinct.bytes() + self.slots.bytes() + self.cursors.bytes()
    }
}
