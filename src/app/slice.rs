//! Which server gets which of a request's keys and values.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice};

use crate::cuda::Event;
use crate::error::{Error, Result};
use crate::memory::{Content, Few, Pool, Values};

/// The name of a value.
pub type Key = u64;

/// The keys that server `rank` of `servers` owns.
///
/// # Panics
///
/// Unless `rank` is below `servers`.
pub fn key_range(rank: u32, servers: u32) -> Range<Key> {
    assert!(rank < servers, "there is no server {rank} among {servers}");
    let share = Key::MAX / Key::from(servers);
    share * Key::from(rank)..share * Key::from(rank + 1)
}

/// Keys and their values.
#[derive(Debug, PartialEq)]
pub struct Pairs<'a, T> {
    /// Those of each server together, and the servers in order. Sorted keys are.
    pub keys: &'a [Key],
    /// The values of all keys, one key's after another's.
    pub vals: &'a [T],
    /// How many values each key has. Empty if all have equally many.
    pub lens: &'a [i32],
}

impl<T> Clone for Pairs<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pairs<'_, T> {}

impl<T> Default for Pairs<'_, T> {
    fn default() -> Self {
        Self::new(&[], &[])
    }
}

impl<'a, T> Pairs<'a, T> {
    /// Keys that all have equally many values.
    pub fn new(keys: &'a [Key], vals: &'a [T]) -> Self {
        Self { keys, vals, lens: &[] }
    }
}

/// Pairs as bytes, wherever their values are.
#[derive(Clone, Copy)]
pub(crate) struct Share<'a> {
    pub keys: &'a [Key],
    pub vals: Values<'a>,
    pub lens: &'a [i32],
    /// The values are not read before it has completed.
    pub ready: Option<Event>,
}

impl<'a, T: Pod> From<Pairs<'a, T>> for Share<'a> {
    fn from(Pairs { keys, vals, lens }: Pairs<'a, T>) -> Self {
        Self { keys, vals: Values::Host(cast_slice(vals)), lens, ready: None }
    }
}

impl<'a> Share<'a> {
    pub fn of_keys(keys: &'a [Key]) -> Self {
        Pairs::<u8>::new(keys, &[]).into()
    }

    pub fn content(self) -> Content<'a> {
        Content::new(cast_slice(self.keys), self.vals, cast_slice(self.lens), &[])
    }

    /// How many arrays a message of it names, as ps-lite counts them.
    pub fn arrays(self) -> u8 {
        match (self.keys, self.vals.len(), self.lens) {
            ([], 0, []) => 0,
            (_, _, []) => 2,
            _ => 3,
        }
    }
}

/// A server's rank, and its share.
pub(crate) type Slice<'a> = (u32, Share<'a>);

/// `std::lower_bound`'s own probes, so that keys which are out of order go where ps-lite sends them.
fn lower_bound(keys: &[Key], bound: Key) -> usize {
    let (mut first, mut len) = (0, keys.len());
    while len > 0 {
        let half = len / 2;
        (first, len) =
            if keys[first + half] < bound { (first + half + 1, len - half - 1) } else { (first, half) };
    }
    first
}

fn check(Share { keys, vals, lens, .. }: Share<'_>, value_bytes: usize) -> Result<()> {
    let (count, values) = (keys.len(), vals.len() / value_bytes);
    if lens.is_empty() {
        return match values.checked_rem(count) {
            Some(1..) => Err(Error::misuse(format_args!(
                "{values} values do not divide among {count} keys; pass lens"
            ))),
            _ => Ok(()),
        };
    }
    if lens.len() != count {
        return Err(Error::misuse(format_args!("there are {} lens for {count} keys", lens.len())));
    }
    if let Some(index) = lens.iter().position(|&len| len < 0) {
        return Err(Error::misuse(format_args!("lens[{index}] is {}, and cannot be negative", lens[index])));
    }
    match sum(lens) {
        total if total > values => {
            Err(Error::misuse(format_args!("lens add up to {total}, and there are {values} values")))
        }
        _ => Ok(()),
    }
}

fn sum(lens: &[i32]) -> usize {
    lens.iter().map(|&len| len as usize).sum()
}

/// The shares of the servers that get any keys. `value_bytes` is not 0.
#[inline]
pub(crate) fn slice<'a>(
    pool: &Arc<Pool>,
    all: Share<'a>,
    value_bytes: usize,
    servers: u32,
) -> Result<Few<Slice<'a>>> {
    if all.keys.is_empty() {
        return Ok(Few::One(None));
    }
    check(all, value_bytes)?;
    // BytePS's and most of MXNet's requests have one key, and should not cost more with more servers.
    if let ([key], Some(share)) = (all.keys, Key::MAX.checked_div(servers.into()))
        && let Some(rank) = u32::try_from(key / share).ok().filter(|&rank| rank < servers)
    {
        let bytes = all.lens.first().map_or(all.vals.len() / value_bytes, |&len| len as usize) * value_bytes;
        return Ok(Few::One(Some((rank, Share { vals: all.vals.part(0..bytes), ..all }))));
    }
    let (mut rest, values_per_key) = (all, all.vals.len() / value_bytes / all.keys.len());
    let shares = (0..servers).map(|rank| {
        let count = lower_bound(rest.keys, key_range(rank, servers).end);
        let (keys, lens) = (rest.keys.split_at(count), rest.lens.split_at(count.min(rest.lens.len())));
        let values = if all.lens.is_empty() { count * values_per_key } else { sum(lens.0) };
        let (vals, bytes) = (rest.vals, values * value_bytes);
        rest = Share { keys: keys.1, vals: vals.part(bytes..vals.len()), lens: lens.1, ..all };
        (rank, Share { keys: keys.0, vals: vals.part(0..bytes), lens: lens.0, ..all })
    });
    let limit = all.keys.len().min(servers as usize);
    let slices = Few::collect(pool, limit, shares.filter(|(_, share)| !share.keys.is_empty()))?;
    match (rest.keys.first(), servers.checked_sub(1)) {
        (None, _) => Ok(slices),
        (Some(_), None) => Err(Error::misuse("the job has no server to push to or pull from")),
        (Some(key), Some(last)) => Err(Error::misuse(format_args!(
            "no server gets the key {key}: keys must be in order of their servers, and below {}",
            key_range(last, servers).end
        ))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn each_key_goes_to_its_owner_with_its_own_values(
            mut entries in prop::collection::vec((0..Key::MAX - 8, 0..4i32), 1..40),
            servers in 1..8u32,
            value_bytes in 1..5usize,
            fixed_len in prop::option::of(0..4i32),
        ) {
            let owner = |key| (0..servers).find(|&rank| key_range(rank, servers).contains(&key)).unwrap();
            // Stable, so the keys of one server stay unsorted.
            entries.sort_by_key(|&(key, _)| owner(key));
            let keys: Vec<_> = entries.iter().map(|&(key, _)| key).collect();
            let lens: Vec<_> = entries.iter().map(|&(_, len)| fixed_len.unwrap_or(len)).collect();
            let vals_of = |range: Range<usize>| -> Vec<u8> {
                range.flat_map(|index| vec![index as u8; lens[index] as usize * value_bytes]).collect()
            };
            let (vals, given_lens) = (vals_of(0..keys.len()), if fixed_len.is_some() { &[][..] } else { &lens });

            let slices = slice(&Pool::new(), Pairs { keys: &keys, vals: &vals, lens: given_lens }.into(), value_bytes, servers).unwrap();
            let mut next = 0;
            for &(rank, share) in slices.iter() {
                let range = next..next + keys.iter().filter(|&&key| owner(key) == rank).count();
                next = range.end;
                let expected_lens = given_lens.get(range.clone()).unwrap_or_default();
                prop_assert!(!range.is_empty());
                let share = Pairs { keys: share.keys, vals: share.content().host[1], lens: share.lens };
                prop_assert_eq!(share, Pairs { keys: &keys[range.clone()], vals: &vals_of(range), lens: expected_lens });
            }
            prop_assert_eq!(next, keys.len());
        }

        #[test]
        fn no_input_loses_a_key_or_panics(keys: Vec<Key>, vals: Vec<u8>, lens in prop::collection::vec(-1..3i32, 0..4), servers in 0..5u32) {
            if let Ok(slices) = slice(&Pool::new(), Pairs { keys: &keys, vals: &vals, lens: &lens }.into(), 1, servers) {
                prop_assert_eq!(slices.iter().flat_map(|(_, share)| share.keys).copied().collect::<Vec<_>>(), &keys[..]);
            }
        }
    }

    #[test]
    fn one_key_at_either_end_of_a_range_goes_to_its_owner() {
        for (rank, servers) in [(0, 1), (0, 3), (1, 3), (2, 3), (9_999, 10_000)] {
            let range = key_range(rank, servers);
            for (key, lens, bytes) in [(range.start, &[][..], 6), (range.end - 1, &[2], 4)] {
                let pairs = Pairs { keys: &[key], vals: &[0u16; 3], lens };
                let slices = slice(&Pool::new(), pairs.into(), 2, servers).unwrap();
                let found: Vec<_> = slices.iter().map(|(rank, share)| (*rank, share.vals.len())).collect();
                assert_eq!(found, [(rank, bytes)]);
            }
        }
    }

    #[test]
    fn bad_shapes_are_named() {
        let refusal = |keys: &[Key], values: usize, lens: &[i32]| {
            slice(&Pool::new(), Pairs { keys, vals: &vec![0u8; values], lens }.into(), 1, 2)
                .err()
                .unwrap()
                .to_string()
        };
        assert_eq!(refusal(&[1, 2], 3, &[]), "3 values do not divide among 2 keys; pass lens");
        assert_eq!(refusal(&[1, 2], 3, &[3]), "there are 1 lens for 2 keys");
        assert_eq!(refusal(&[1, 2], 3, &[4, -1]), "lens[1] is -1, and cannot be negative");
        assert_eq!(refusal(&[1, 2], 3, &[2, 2]), "lens add up to 4, and there are 3 values");
        assert!(refusal(&[Key::MAX], 1, &[]).starts_with("no server gets the key 18446744073709551615"));
    }
}
