//! From a row's id to its key, its server and its shard. Checkpoints rely on the hash and on the servers' ranges.

use std::ops::RangeInclusive;

use crate::{Key, key_range};

/// A server splits each table into this many shards, each with a lock of its own.
pub(super) const SHARDS: usize = 64;

/// The finaliser of SplitMix64. It is a bijection, so no two ids share a key.
pub(super) fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

pub(super) fn key_of(id: i64) -> Key {
    mix(id as u64)
}

pub(super) fn id_of(mut key: Key) -> i64 {
    key = (key ^ key >> 31 ^ key >> 62).wrapping_mul(0x3196_42b2_d24d_8ec3);
    key = (key ^ key >> 27 ^ key >> 54).wrapping_mul(0x96de_1b17_3f11_9089);
    (key ^ key >> 30 ^ key >> 60) as i64
}

/// From the low bits, since the high ones choose the server.
pub(super) fn shard_of(key: Key) -> usize {
    key as usize % SHARDS
}

/// Which of a job's servers owns a key.
#[derive(Clone, Copy)]
pub(super) struct Partition {
    pub servers: usize,
    keys_each: Key,
}

impl Partition {
    /// `servers` is not 0.
    pub fn new(servers: u32) -> Self {
        Self { servers: servers as usize, keys_each: key_range(0, servers).end }
    }

    pub fn owner(self, key: Key) -> usize {
        ((key / self.keys_each) as usize).min(self.servers - 1)
    }

    pub fn first_key(self, rank: usize) -> Key {
        self.keys_each * rank as Key
    }

    pub fn keys(self, rank: usize) -> RangeInclusive<Key> {
        self.first_key(rank)..=if rank + 1 == self.servers { Key::MAX } else { self.first_key(rank + 1) - 1 }
    }

    /// How far a key is from the first of its range.
    pub fn offset(self, key: Key) -> u64 {
        key - self.first_key(self.owner(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_its_id_back() {
        for id in (-1000..1000).chain([i64::MIN, i64::MAX, 0x0123_4567_89ab_cdef]) {
            assert_eq!(id_of(key_of(id)), id);
        }
    }

    #[test]
    fn regular_ids_spread_evenly_over_servers_and_shards() {
        let partition = Partition::new(7);
        for stride in [1, -1, 7, 64, 1 << 20, 1 << 32, 1 << 46] {
            let (mut servers, mut shards) = ([0; 7], [0; SHARDS]);
            for key in (0..70_000).map(|index| key_of(index * stride)) {
                servers[partition.owner(key)] += 1;
                shards[shard_of(key)] += 1;
            }
            assert!(servers.iter().all(|count| (9_500..10_500).contains(count)), "{stride}: {servers:?}");
            assert!(shards.iter().all(|count| (900..1_300).contains(count)), "{stride}: {shards:?}");
        }
    }
}
