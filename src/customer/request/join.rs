//! Putting the servers' replies to a pull together, in the order of the caller's keys.

#[cfg(test)]
mod tests;

use bytemuck::{cast_slice, cast_slice_mut};

use super::in_flight::Part;
use super::owners::Key;
use super::permutation::{Permutation, Rows};
use super::replies::{Replies, Reply, Shape, Widths, bad_reply};
use crate::base::error::Result;
use crate::base::sys::copy_bytes;
use crate::memory::{Extent, Sections};
use crate::message::NodeMemory;
use crate::wire::frame::Meta;

/// Where a pull's result goes. An array that is empty may grow to the size asked for; others stay as they are.
///
/// # Safety
/// What `vals` returns may be written until the output is used again.
pub(crate) unsafe trait Output {
    fn vals(&mut self, bytes: usize) -> Result<Extent>;

    /// Called only if the caller wants lengths. The result has `count` elements.
    fn lens(&mut self, count: usize) -> Result<&mut [i32]>;
}

/// How a request's keys were dealt out to the servers.
pub(crate) enum Slicing {
    /// The parts have the caller's keys, one after another.
    InOrder,
    Permuted(Permutation),
    /// By the program's own slicer, in any way.
    Custom,
}

/// The replies to a pull.
pub(crate) enum Join<'a> {
    Exact(Exact<'a>),
    Parts(Answered<'a>),
}

impl Join<'_> {
    /// Checks the replies, and copies what did not arrive straight in the output. Returns the number of values.
    #[inline(always)]
    pub fn write_to(self, output: &mut impl Output) -> Result<usize> {
        match self {
            Self::Exact(exact) => exact.write_to(output),
            Self::Parts(answered) => answered.write_to(output),
        }
    }
}

/// The only reply to a pull, which is known to fill an output in host memory. So no output grows.
pub(crate) struct Exact<'a> {
    vals: &'a [u8],
    value_count: usize,
    /// Empty unless they are wanted.
    lens: &'a [u8],
}

impl<'a> Exact<'a> {
    /// `None` leaves a reply to [`Answered`], which alone says what is wrong with one.
    #[inline(always)]
    pub fn of(
        reply: &Meta,
        [keys, vals, lens, _]: Sections<'a>,
        asked: &[Key],
        shape: Shape,
    ) -> Option<Self> {
        let has_keys =
            keys.len() == size_of_val(asked) && (asked.len() == 1 || keys == cast_slice::<_, u8>(asked));
        let is_full = vals.len() == shape.output_bytes && !vals.is_empty();
        if reply.error || !has_keys || !is_full || shape.value_type.clash_with(reply).is_some() {
            return None;
        }
        let value_count = vals.len() / shape.value_type.bytes;
        let has_lens = lens.len() == asked.len() * size_of::<i32>();
        let has_widths = match shape.lens_capacity {
            Some(capacity) => has_lens && capacity == asked.len(),
            None => {
                has_lens || lens.is_empty() && (asked.len() == 1 || value_count.is_multiple_of(asked.len()))
            }
        };
        let lens = if shape.lens_capacity.is_some() { lens } else { &[] };
        if has_widths { Some(Self { vals, value_count, lens }) } else { None }
    }

    #[inline(always)]
    fn write_to(self, output: &mut impl Output) -> Result<usize> {
        let Extent::Host(mut into) = output.vals(self.vals.len())? else {
            unreachable!("it is in host memory")
        };
        // SAFETY: the output allows it.
        copy_bytes(self.vals, unsafe { into.as_mut() });
        if !self.lens.is_empty() {
            cast_slice_mut(output.lens(self.lens.len() / size_of::<i32>())?).copy_from_slice(self.lens);
        }
        Ok(self.value_count)
    }
}

/// The answered parts of a pull.
pub(crate) struct Answered<'a> {
    pub memory: &'a NodeMemory,
    pub parts: &'a mut [Part],
    /// The keys as the caller gave them.
    pub keys: &'a [Key],
    pub slicing: &'a Slicing,
    pub shape: Shape,
}

impl Answered<'_> {
    #[inline(never)]
    fn write_to(self, output: &mut impl Output) -> Result<usize> {
        let Self { memory, parts, keys, slicing, shape } = self;
        if matches!(slicing, Slicing::Custom) {
            parts.sort_unstable_by_key(|part| {
                (part.reply.as_ref().and_then(|reply| reply.first_key()), part.peer)
            });
        }
        let all = Reply::read_all(&memory.pool, parts, shape)?;
        let replies = Replies::new(&all, shape);
        let matched;
        // The index among the caller's keys of each key of the replies, unless they are in that order.
        let indices = match slicing {
            Slicing::InOrder => {
                replies.check_keys(keys)?;
                None
            }
            Slicing::Permuted(permutation) => {
                replies.check_keys(permutation.keys())?;
                Some(permutation.indices())
            }
            Slicing::Custom => {
                replies.check_key_count(keys.len())?;
                matched = match_keys(replies, keys);
                matched.as_deref()
            }
        };
        let widths = replies.widths()?;

        let (vals, value_bytes) = (output.vals(replies.bytes)?, shape.value_type.bytes);
        let values = replies.bytes / value_bytes;
        if vals.len() < replies.bytes {
            let capacity = vals.len() / value_bytes;
            return Err(bad_reply(format_args!(
                "the replies have {values} values, and the output has room for {capacity}"
            )));
        }
        let vals = vals.part(0..replies.bytes);
        // SAFETY: the output allows it.
        unsafe {
            match indices {
                None => concatenate(memory, replies, vals)?,
                Some(indices) => scatter(memory, replies, widths, indices, vals)?,
            }
        }

        if shape.lens_capacity.is_some() {
            let lens = output.lens(keys.len())?;
            for (position, &len) in replies.iter().flat_map(|reply| reply.lens).enumerate() {
                lens[indices.map_or(position, |indices| indices[position])] = len;
            }
        }
        Ok(values)
    }
}

/// The index among `asked` of each key of the replies. `None` if they are in that order already, or are other keys
/// because the slicer has renamed them.
fn match_keys(replies: Replies<'_>, asked: &[Key]) -> Option<Vec<usize>> {
    let answered = || replies.iter().flat_map(|reply| reply.keys);
    if answered().eq(asked) {
        return None;
    }
    let mut answered: Vec<(&Key, usize)> = answered().zip(0..).collect();
    let mut asked: Vec<(&Key, usize)> = asked.iter().zip(0..).collect();
    answered.sort_unstable();
    asked.sort_unstable();
    let mut indices = vec![0; asked.len()];
    for ((got, position), (wanted, index)) in answered.into_iter().zip(asked) {
        if got != wanted {
            return None;
        }
        indices[position] = index;
    }
    Some(indices)
}

/// # Safety
/// `vals` may be written.
unsafe fn concatenate(memory: &NodeMemory, replies: Replies<'_>, vals: Extent) -> Result<()> {
    let mut offset = 0;
    for reply in replies.iter() {
        if !reply.vals_to_copy.is_empty() {
            // SAFETY: as the caller promises.
            unsafe { memory.write(vals.part(offset..offset + reply.bytes), reply.vals_to_copy) }?;
        }
        offset += reply.bytes;
    }
    Ok(())
}

/// # Safety
/// `vals` may be written, and has the length of the replies' values. None of those is in the output yet.
unsafe fn scatter(
    memory: &NodeMemory,
    replies: Replies<'_>,
    widths: Widths,
    indices: &[usize],
    vals: Extent,
) -> Result<()> {
    let rows = match widths {
        Widths::Equal(bytes) => Rows::Equal(bytes),
        Widths::Stated => {
            let unit = replies.unit_of_lens()?;
            let sizes = replies.iter().flat_map(|reply| reply.lens).map(|&len| len as usize * unit);
            Rows::ragged(&memory.pool, indices.len(), indices.iter().copied().zip(sizes))?
        }
    };
    let fill = |into: &mut [u8]| {
        let mut rest = indices;
        for reply in replies.iter() {
            let its_own = rest.split_off(..reply.keys.len()).expect("the keys have been counted");
            rows.scatter(its_own, reply.vals_to_copy, into);
        }
    };
    match vals {
        // SAFETY: as the caller promises.
        Extent::Host(mut into) => fill(unsafe { into.as_mut() }),
        Extent::Gpu(_) => {
            // One upload costs far less than one for each key.
            let mut staged = memory.pool.buffer(vals.len())?;
            fill(&mut staged);
            // SAFETY: as the caller promises.
            unsafe { memory.write(vals, &staged) }?;
        }
    }
    Ok(())
}
