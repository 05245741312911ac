//! Pushes whose caller says which server gets which of the keys.

use std::ops::Range;

use crate::base::error::{Error, Result};
use crate::customer::{Caller, Customer, Share, Submission, submit};
use crate::memory::Few;

/// For each message its server's rank, and the positions of its keys.
pub(super) type KeySlices = [(u32, Range<usize>)];

/// [`submit`], in these slices if there are any.
///
/// # Safety
/// As for [`submit`].
#[inline(always)]
pub(super) unsafe fn submit_in(
    slices: Option<&KeySlices>,
    customer: &Customer,
    submission: &Submission<'_>,
    caller: impl Caller,
) -> Result<i32> {
    let shares = slices.map(|slices| shares_of(slices, customer, submission)).transpose()?;
    // SAFETY: as the caller promises. The shares lie in the submission's arrays.
    unsafe { submit(customer, &Submission { slices: shares.as_deref(), ..*submission }, caller) }
}

fn shares_of<'a>(
    slices: &KeySlices,
    customer: &Customer,
    submission: &Submission<'a>,
) -> Result<Few<(u32, Share<'a>)>> {
    let Share { keys, vals, lens, .. } = submission.pairs;
    let row_bytes = vals.len().checked_div(keys.len()).unwrap_or(0);
    if !lens.is_empty()
        || row_bytes * keys.len() != vals.len()
        || row_bytes % submission.value_type.bytes != 0
    {
        return Err(Error::misuse("in a sliced push, all keys must have equally many values, and no lens"));
    }
    if let Some((_, slice)) = slices.iter().find(|(_, slice)| keys.get(slice.clone()).is_none()) {
        return Err(Error::misuse(format_args!("the slice {slice:?} is not within the {} keys", keys.len())));
    }
    let share = |&(rank, Range { start, end }): &(u32, Range<usize>)| {
        (
            rank,
            Share {
                keys: &keys[start..end],
                vals: vals.part(start * row_bytes..end * row_bytes),
                ..submission.pairs
            },
        )
    };
    Few::collect(&customer.replier().memory()?.pool, slices.len(), slices.iter().map(share))
}
