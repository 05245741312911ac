//! Whether the replies to a pull fit it, so that no value can end up in another key's place.

use std::fmt;
use std::sync::Arc;

use bytemuck::cast_slice;

use super::in_flight::Part;
use super::owners::Key;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::NodeId;
use crate::memory::{Few, Pool};
use crate::wire::frame::value_type::ValueType;
use crate::wire::frame::{KEYS, LENS, VALS};

pub(super) fn bad_reply(text: fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::BadReply, text)
}

/// What the caller of a pull has given it.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub value_type: ValueType,
    /// The bytes of the output for values. 0 if it is to grow.
    pub output_bytes: usize,
    /// The size of the output for lengths, if there is one. 0 if it is to grow.
    pub lens_capacity: Option<usize>,
}

/// One server's reply.
#[derive(Clone, Copy)]
pub(super) struct Reply<'a> {
    pub peer: NodeId,
    /// How many keys the server was sent.
    asked: usize,
    pub keys: &'a [Key],
    pub lens: &'a [i32],
    /// The bytes of its values.
    pub bytes: usize,
    /// Empty if they are in the output already.
    pub vals_to_copy: &'a [u8],
}

/// How the values of the replies divide among their keys.
#[derive(Clone, Copy)]
pub(super) enum Widths {
    /// Each key has this many bytes.
    Equal(usize),
    /// As the lens of the replies say.
    Stated,
}

/// The replies to a pull. Each of their arrays has a whole number of elements.
#[derive(Clone, Copy)]
pub(super) struct Replies<'a> {
    all: &'a [Reply<'a>],
    shape: Shape,
    /// The bytes of all values.
    pub bytes: usize,
}

impl<'a> Reply<'a> {
    /// The replies of a pull's parts, unless an array has no whole number of elements or is of another type.
    #[inline]
    pub fn read_all(pool: &Arc<Pool>, parts: &'a [Part], shape: Shape) -> Result<Few<Self>> {
        for part in parts {
            let (Some(reply), Some(bytes), peer) = (&part.reply, part.reply_bytes, part.peer) else {
                continue;
            };
            if let Some((own, other)) = shape.value_type.clash_with(&reply.meta).filter(|_| bytes > 0) {
                return Err(bad_reply(format_args!(
                    "{peer} sent {other} values, and the worker's are {own}"
                )));
            }
            for (element, size, bytes) in [
                ("key", size_of::<Key>(), reply.size(KEYS)),
                ("value", shape.value_type.bytes, bytes),
                ("length", size_of::<i32>(), reply.size(LENS)),
            ] {
                if !bytes.is_multiple_of(size) {
                    return Err(bad_reply(format_args!(
                        "{peer} sent {bytes} bytes, and a {element} has {size}"
                    )));
                }
            }
        }
        let replies = parts.iter().filter_map(|part| {
            let reply = part.reply.as_ref()?;
            Some(Reply {
                peer: part.peer,
                asked: part.input[KEYS].len() / size_of::<Key>(),
                keys: cast_slice(reply.section(KEYS)),
                lens: cast_slice(reply.section(LENS)),
                bytes: part.reply_bytes?,
                vals_to_copy: reply.section(VALS),
            })
        });
        Few::collect(pool, parts.len(), replies)
    }
}

impl<'a> Replies<'a> {
    pub fn new(all: &'a [Reply<'a>], shape: Shape) -> Self {
        Self { all, shape, bytes: all.iter().map(|reply| reply.bytes).sum() }
    }

    pub fn iter(self) -> impl Iterator<Item = Reply<'a>> {
        self.all.iter().copied()
    }

    fn key_count(self) -> usize {
        self.iter().map(|reply| reply.keys.len()).sum()
    }

    pub fn check_key_count(self, asked: usize) -> Result<()> {
        let keys = self.key_count();
        if keys == asked {
            return Ok(());
        }
        let odd = self.iter().find(|reply| reply.keys.len() != reply.asked);
        let culprit =
            odd.map(|reply| format!(" ({} sent {})", reply.peer, reply.keys.len())).unwrap_or_default();
        Err(bad_reply(format_args!("the replies have {keys} keys for {asked} asked{culprit}")))
    }

    /// Checks that each server has answered for the keys that it was sent. `sent` has those, one part after another.
    pub fn check_keys(self, mut sent: &[Key]) -> Result<()> {
        self.check_key_count(sent.len())?;
        for Reply { peer, asked, keys, .. } in self.iter() {
            if keys.len() != asked {
                return Err(bad_reply(format_args!("{peer} sent {} keys for {asked} asked", keys.len())));
            }
            let its_own = sent.split_off(..asked).expect("the counts add up");
            // The values of a single key cannot be in the wrong order, whatever the server calls it.
            if asked > 1 && keys != its_own {
                let (got, wanted) =
                    keys.iter().zip(its_own).find(|(got, wanted)| got != wanted).expect("they differ");
                return Err(bad_reply(format_args!(
                    "{peer} sent the key {got} in the place of the key {wanted}"
                )));
            }
        }
        Ok(())
    }

    /// Checks that the caller can tell which values belong to which key.
    pub fn widths(self) -> Result<Widths> {
        let Shape { output_bytes, lens_capacity, .. } = self.shape;
        let without_lens = self.iter().find(|reply| reply.lens.len() != reply.keys.len());
        if lens_capacity.is_some() {
            if let Some(Reply { peer, keys, lens, .. }) = without_lens {
                let (lens, keys) = (lens.len(), keys.len());
                return Err(bad_reply(format_args!(
                    "lens were asked for, and {peer} sent {lens} for {keys} keys"
                )));
            }
            // In a longer output, values that are missing would show nowhere.
            if output_bytes > self.bytes && self.key_count() > 1 {
                self.unit_of_lens()?;
            }
            return Ok(Widths::Stated);
        }
        let empty = self.iter().find(|reply| reply.bytes == 0 && !reply.keys.is_empty());
        if let Some(Reply { peer, keys, .. }) = empty.filter(|_| output_bytes != self.bytes) {
            let keys = keys.len();
            return Err(bad_reply(format_args!(
                "{peer} sent no values for {keys} keys, and the pull has no lens"
            )));
        }
        // The servers mean their keys to differ, and the caller's output does not contradict them.
        if without_lens.is_none() && (output_bytes == 0 || output_bytes == self.bytes) {
            return Ok(Widths::Stated);
        }
        self.equal_width().map(Widths::Equal)
    }

    /// The bytes that each key has, if all have equally many.
    fn equal_width(self) -> Result<usize> {
        let value_bytes = self.shape.value_type.bytes;
        let mut first = None;
        for Reply { peer, keys, lens, bytes, .. } in
            self.iter().filter(|reply| reply.bytes + reply.keys.len() > 0)
        {
            let (values, keys) = (bytes / value_bytes, keys.len());
            if !values.is_multiple_of(keys) || lens.iter().any(|&len| len != lens[0]) {
                return Err(bad_reply(format_args!(
                    "{peer} sent {values} values that are not equally many for each of {keys} keys, and the pull has no \
                     lens"
                )));
            }
            let width = values / keys;
            let (first_peer, first_width) = *first.get_or_insert((peer, width));
            if width != first_width {
                return Err(bad_reply(format_args!(
                    "{first_peer} sent {first_width} values for each key and {peer} sent {width}, and the pull has no lens"
                )));
            }
        }
        Ok(first.map_or(0, |(_, width)| width * value_bytes))
    }

    /// The bytes that 1 stands for in the replies' lens. That is one value, but a worker of bytes may get lens that
    /// count larger elements, as MXNet's does.
    pub fn unit_of_lens(self) -> Result<usize> {
        let value_bytes = self.shape.value_type.bytes;
        let mut unit = if value_bytes > 1 { Some(value_bytes) } else { None };
        for Reply { peer, lens, bytes, .. } in self.iter() {
            if let Some(len) = lens.iter().find(|&&len| len < 0) {
                return Err(bad_reply(format_args!("{peer} sent the length {len}")));
            }
            let sum: usize = lens.iter().map(|&len| len as usize).sum();
            if unit.is_none() && sum > 0 {
                unit = Some((bytes / sum).max(1));
            }
            if sum.checked_mul(unit.unwrap_or(1)) != Some(bytes) {
                let values = bytes / value_bytes;
                return Err(bad_reply(format_args!(
                    "{peer} sent {values} values, and lens that add up to {sum}"
                )));
            }
        }
        Ok(unit.unwrap_or(1))
    }
}
