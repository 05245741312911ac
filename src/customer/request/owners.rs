//! Which server owns a key.

use std::ops::Range;

/// The name of a value.
pub type Key = u64;

/// The keys that server `rank` of `servers` owns. The last server also owns the few keys above its range.
///
/// # Panics
///
/// Unless `rank` is below `servers`.
pub fn key_range(rank: u32, servers: u32) -> Range<Key> {
    assert!(rank < servers, "there is no server {rank} among {servers}");
    let share = Key::MAX / Key::from(servers);
    share * Key::from(rank)..share * Key::from(rank + 1)
}

/// Keys are checked in blocks of this many, without a branch inside a block.
const BLOCK_KEYS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Owners {
    pub servers: u32,
    /// The length of each range.
    share: Key,
}

impl Owners {
    /// `None` in a job without servers.
    #[inline]
    pub fn new(servers: u32) -> Option<Self> {
        Some(Self { servers, share: Key::MAX.checked_div(servers.into())? })
    }

    /// The rank of a key's owner.
    #[inline]
    pub fn of(self, key: Key) -> u32 {
        // A multiplication is quicker than `key / share`, and its result is the same or one less.
        let estimate = ((u128::from(key) * u128::from(self.servers)) >> Key::BITS) as u32;
        let next = estimate + 1;
        if next < self.servers && key >= self.share * Key::from(next) { next } else { estimate }
    }

    /// How many keys at the start of `keys` belong to this server.
    #[inline]
    pub fn count_leading(self, rank: u32, keys: &[Key]) -> usize {
        if self.servers == 1 {
            return keys.len();
        }
        let first = self.share * Key::from(rank);
        let mut count = 0;
        for block in keys.chunks(BLOCK_KEYS) {
            // For a key outside the range, one of these differences wraps and so has its top bit set. Unlike a
            // comparison of 64-bit numbers, this compiles to vector instructions on every x86-64.
            let bits = block.iter().fold(0, |bits, key| {
                let offset = key.wrapping_sub(first);
                bits | offset | (self.share - 1).wrapping_sub(offset)
            });
            if bits >> (Key::BITS - 1) != 0
                && let Some(index) = block.iter().position(|&key| self.of(key) != rank)
            {
                return count + index;
            }
            count += block.len();
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_at_both_ends_of_a_range_have_its_owner() {
        for servers in [1, 2, 3, 7, 10_000, u32::MAX] {
            let owners = Owners::new(servers).unwrap();
            for rank in [0, servers / 3, servers / 2, servers - 1] {
                let range = key_range(rank, servers);
                assert_eq!([range.start, range.end - 1].map(|key| owners.of(key)), [rank; 2]);
                assert_eq!(owners.of(range.end), (rank + 1).min(servers - 1));
            }
            assert_eq!(owners.of(Key::MAX), servers - 1);
        }
    }

    #[test]
    fn a_run_ends_at_the_first_key_of_another_server() {
        for servers in [2, 3, 7] {
            let (owners, last) = (Owners::new(servers).unwrap(), servers - 1);
            let range = key_range(last, servers);
            let own = [range.start, Key::MAX, range.end - 1, range.end].repeat(50);
            assert_eq!(owners.count_leading(last, &own), own.len());
            for index in [0, 1, BLOCK_KEYS - 1, BLOCK_KEYS, own.len() - 1] {
                for stranger in [0, range.start - 1] {
                    let mut keys = own.clone();
                    keys[index] = stranger;
                    assert_eq!(owners.count_leading(last, &keys), index);
                }
            }
            let end = key_range(0, servers).end;
            for stranger in [end, Key::MAX] {
                assert_eq!(owners.count_leading(0, &[0, end - 1, stranger, 0]), 2);
            }
        }
    }
}
