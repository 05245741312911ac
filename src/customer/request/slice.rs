//! Which server gets which of a request's keys and values.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice};

use super::owners::{Key, Owners};
use crate::base::error::{Error, Result};
use crate::gpu::ReadyToken;
use crate::memory::{Content, Few, Pool, Values};

/// Keys and their values.
#[derive(Debug, PartialEq)]
pub struct Pairs<'a, T> {
    /// In any order, and repeats are allowed. A request is copied first unless each server's keys are together.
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
    /// The values are not read before they are ready.
    pub ready: Option<ReadyToken>,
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

    /// # Safety
    /// The arrays stay valid for as long as the result is used.
    pub unsafe fn unbound(self) -> Share<'static> {
        // SAFETY: as the caller promises.
        unsafe { std::mem::transmute::<Self, Share<'static>>(self) }
    }

    #[inline(always)]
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

/// Checks that the arrays fit each other. There are keys, and `value_bytes` is not 0.
#[inline(always)]
pub(crate) fn check(share: Share<'_>, value_bytes: usize) -> Result<()> {
    // Most requests pass without a division.
    let is_whole = value_bytes.is_power_of_two() && share.vals.len() & (value_bytes - 1) == 0;
    match (share.keys, share.lens) {
        ([_], []) if is_whole => Ok(()),
        _ => check_in_full(share.keys.len(), share.vals.len(), share.lens, value_bytes),
    }
}

fn check_in_full(count: usize, bytes: usize, lens: &[i32], value_bytes: usize) -> Result<()> {
    let values = bytes / value_bytes;
    if values * value_bytes != bytes {
        return Err(Error::misuse(format_args!("the values have {bytes} bytes, and one has {value_bytes}")));
    }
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

/// The one share of keys that all have the same owner. The arrays have passed [`check`].
#[inline(always)]
pub(crate) fn slice_if_single(all: Share<'_>, value_bytes: usize, owners: Owners) -> Option<Slice<'_>> {
    let (&first, others) = all.keys.split_first()?;
    let rank = owners.of(first);
    if !others.is_empty() && owners.count_leading(rank, others) < others.len() {
        return None;
    }
    let vals = if all.lens.is_empty() { all.vals } else { all.vals.part(0..sum(all.lens) * value_bytes) };
    Some((rank, Share { vals, ..all }))
}

/// The shares of the servers that get any keys, in the order of those. `None` unless each server's keys are together.
/// The arrays have passed [`check`].
#[inline(always)]
pub(crate) fn slice<'a>(
    pool: &Arc<Pool>,
    all: Share<'a>,
    value_bytes: usize,
    owners: Owners,
) -> Result<Option<Few<Slice<'a>>>> {
    // BytePS's and most of MXNet's requests have one key.
    if all.keys.len() == 1 {
        return Ok(Some(Few::One(slice_if_single(all, value_bytes, owners))));
    }
    slice_into_runs(pool, all, value_bytes, owners)
}

fn slice_into_runs<'a>(
    pool: &Arc<Pool>,
    all: Share<'a>,
    value_bytes: usize,
    owners: Owners,
) -> Result<Option<Few<Slice<'a>>>> {
    let (mut rest, values_per_key) = (all, all.vals.len() / value_bytes / all.keys.len());
    let runs = std::iter::from_fn(|| {
        let (&first, others) = rest.keys.split_first()?;
        let rank = owners.of(first);
        let count = 1 + owners.count_leading(rank, others);
        let (keys, lens) = (rest.keys.split_at(count), rest.lens.split_at(count.min(rest.lens.len())));
        let values = if all.lens.is_empty() { count * values_per_key } else { sum(lens.0) };
        let (vals, bytes) = (rest.vals, values * value_bytes);
        rest = Share { keys: keys.1, vals: vals.part(bytes..vals.len()), lens: lens.1, ..all };
        Some((rank, Share { keys: keys.0, vals: vals.part(0..bytes), lens: lens.0, ..all }))
    });
    let slices = Few::collect(pool, all.keys.len().min(owners.servers as usize), runs)?;
    if !rest.keys.is_empty() || has_a_server_twice(pool, &slices)? {
        return Ok(None);
    }
    Ok(Some(slices))
}

#[inline]
fn has_a_server_twice(pool: &Arc<Pool>, slices: &[Slice<'_>]) -> Result<bool> {
    if slices.is_sorted_by(|earlier, later| earlier.0 < later.0) {
        return Ok(false);
    }
    let mut ranks = Few::collect(pool, slices.len(), slices.iter().map(|&(rank, _)| rank))?;
    ranks.sort_unstable();
    Ok(ranks.windows(2).any(|pair| pair[0] == pair[1]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key_range;

    /// The rank, and the addresses of the keys and the values, of each share of keys with these owners.
    fn slices_of(
        ranks: &[u32],
        keys: &mut Vec<Key>,
        vals: &[u16],
    ) -> Option<Vec<(u32, *const Key, *const u8)>> {
        *keys = ranks.iter().zip(1..).map(|(&rank, index)| key_range(rank, 4).end - index).collect();
        let slices =
            slice(&Pool::new(), Pairs::new(keys, vals).into(), 2, Owners::new(4).unwrap()).unwrap()?;
        Some(
            slices
                .iter()
                .map(|(rank, share)| (*rank, share.keys.as_ptr(), share.content().host[1].as_ptr()))
                .collect(),
        )
    }

    #[test]
    fn keys_that_are_grouped_are_not_copied_whatever_the_order_of_the_groups() {
        let (mut keys, vals) = (Vec::new(), [0; 10]);
        for [first, second, third] in [[0, 1, 3], [3, 1, 0], [2, 0, 1]] {
            let found = slices_of(&[first, first, second, third, third], &mut keys, &vals);
            let expected = [(first, 0), (second, 2), (third, 3)]
                .map(|(rank, index)| (rank, &raw const keys[index], (&raw const vals[2 * index]).cast()));
            assert_eq!(found.unwrap(), expected);
        }
    }

    #[test]
    fn keys_of_one_server_that_lie_apart_are_not_sliced() {
        for ranks in [&[0, 1, 0][..], &[3, 2, 1, 2], &[0, 1, 2, 3, 0], &[0, 0, 0, 1, 0, 0, 0, 1]] {
            assert_eq!(slices_of(ranks, &mut Vec::new(), &[]), None, "{ranks:?}");
        }
    }

    #[test]
    fn bad_shapes_are_named() {
        let refusal = |keys: &[Key], values: usize, lens: &[i32]| {
            check(Pairs { keys, vals: &vec![0u8; values], lens }.into(), 1).unwrap_err().to_string()
        };
        assert_eq!(refusal(&[1, 2], 3, &[]), "3 values do not divide among 2 keys; pass lens");
        assert_eq!(refusal(&[1, 2], 3, &[3]), "there are 1 lens for 2 keys");
        assert_eq!(refusal(&[1, 2], 3, &[4, -1]), "lens[1] is -1, and cannot be negative");
        assert_eq!(refusal(&[1, 2], 3, &[2, 2]), "lens add up to 4, and there are 3 values");
        let cut_value = check(Pairs::new(&[1], &[0u8; 10]).into(), 4).unwrap_err();
        assert_eq!(cut_value.message(), "the values have 10 bytes, and one has 4");
    }
}
