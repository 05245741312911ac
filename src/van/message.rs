//! A received message, and the memory that it lands in.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::error::Result;
use crate::id::NodeId;
use crate::memory::{ALIGNMENT, Buffer, Place, Pool, SECTIONS, Sections};
use crate::wire::frame::{Envelope, Meta, VALS};

/// Larger values get a block of their own, so that a program that keeps only the keys does not keep them.
const SHARED_VALS_BYTES: usize = 16 << 10;
/// What a message costs in credit besides its bytes, so that empty ones are bounded too.
const OVERHEAD_BYTES: u64 = 256;

pub(super) fn cost(bytes: u64) -> u64 {
    bytes + OVERHEAD_BYTES
}

/// The parts of the sections that bytes `range` of their concatenation lie in.
pub(super) fn cut(
    sizes: [usize; SECTIONS],
    range: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut end = 0;
    sizes.into_iter().enumerate().filter_map(move |(section, size)| {
        let start = end;
        end += size;
        let part = range.start.clamp(start, end) - start..range.end.clamp(start, end) - start;
        (!part.is_empty()).then_some((section, part))
    })
}

enum Vals {
    InBlock,
    Own(Buffer),
    Placed(Place),
}

pub(crate) struct Message {
    pub sender: NodeId,
    pub meta: Meta,
    sizes: [usize; SECTIONS],
    /// Holds the sections, each aligned. `None` if they are all empty.
    block: Option<Buffer>,
    vals: Vals,
}

impl Message {
    /// Finds memory for a message whose size has been checked. `place` must be as long as the values.
    pub(super) fn land(
        pool: &Arc<Pool>,
        sender: NodeId,
        envelope: &Envelope,
        place: Option<Place>,
    ) -> Result<Self> {
        let sizes = envelope.sizes.map(|size| size as usize);
        let vals = match place {
            Some(place) => {
                assert_eq!(place.as_raw().len(), sizes[VALS]);
                Vals::Placed(place)
            }
            None if sizes[VALS] > SHARED_VALS_BYTES => Vals::Own(pool.buffer(sizes[VALS])?),
            None => Vals::InBlock,
        };
        let mut message = Self { sender, meta: envelope.meta, sizes, block: None, vals };
        let len = message.offset(SECTIONS);
        if len > 0 {
            message.block = Some(pool.buffer(len)?);
        }
        Ok(message)
    }

    /// A copy of the sections, as if they had arrived.
    pub fn copy_of(pool: &Arc<Pool>, sender: NodeId, meta: Meta, sections: Sections<'_>) -> Result<Self> {
        let envelope = Envelope { meta, sizes: sections.map(|section| section.len() as u64) };
        let mut message = Self::land(pool, sender, &envelope, None)?;
        let mut at = 0;
        for section in sections {
            message.fill(at, section);
            at += section.len();
        }
        Ok(message)
    }

    fn offset(&self, section: usize) -> usize {
        let in_block = (0..section).filter(|&earlier| earlier != VALS || matches!(self.vals, Vals::InBlock));
        let padded =
            in_block.map(|earlier| self.sizes[earlier].saturating_add(ALIGNMENT - 1) & !(ALIGNMENT - 1));
        padded.fold(0, usize::saturating_add)
    }

    /// A section's bytes, which stay where they are when the message moves. Empty ones are aligned too.
    pub fn raw(&self, section: usize) -> NonNull<[u8]> {
        let start = match (&self.vals, &self.block) {
            (Vals::Own(buffer), _) if section == VALS => buffer.as_raw(),
            (Vals::Placed(place), _) if section == VALS => place.as_raw().cast(),
            // SAFETY: the block was sized by the same offsets.
            (_, Some(block)) => unsafe { block.as_raw().add(self.offset(section)) },
            (_, None) => {
                NonNull::<u8>::dangling().with_addr(const { std::num::NonZero::new(ALIGNMENT).unwrap() })
            }
        };
        NonNull::slice_from_raw_parts(start, self.sizes[section])
    }

    pub fn section(&self, section: usize) -> &[u8] {
        // SAFETY: the message owns or has been lent these bytes.
        unsafe { self.raw(section).as_ref() }
    }

    pub fn section_mut(&mut self, section: usize) -> &mut [u8] {
        // SAFETY: as above, and the message is borrowed exclusively.
        unsafe { self.raw(section).as_mut() }
    }

    /// The bytes `range` of the concatenated sections, without borrowing them.
    pub(super) fn raw_parts(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = (usize, usize, NonNull<[u8]>)> {
        cut(self.sizes, range).map(|(section, part)| {
            // SAFETY: `cut` keeps the part inside its section.
            let start = unsafe { self.raw(section).cast::<u8>().add(part.start) };
            (section, part.start, NonNull::slice_from_raw_parts(start, part.len()))
        })
    }

    pub(super) fn parts_mut(&mut self, range: Range<usize>) -> impl Iterator<Item = &mut [u8]> {
        // SAFETY: the parts do not overlap, and the message is borrowed exclusively.
        self.raw_parts(range).map(|(_, _, mut part)| unsafe { part.as_mut() })
    }

    /// Copies bytes to their position in the concatenated sections.
    pub(super) fn fill(&mut self, at: usize, mut bytes: &[u8]) {
        for part in self.parts_mut(at..at + bytes.len()) {
            part.copy_from_slice(bytes.split_off(..part.len()).expect("the parts add up to the bytes"));
        }
    }

    pub fn size(&self, section: usize) -> usize {
        self.sizes[section]
    }

    pub fn total(&self) -> usize {
        self.sizes.iter().sum()
    }

    /// The credit that handling this message gives back.
    pub fn cost(&self) -> u64 {
        cost(self.total() as u64)
    }

    /// Gives up the caller's memory that the values were put in, if they were. They then read as empty.
    pub fn take_place(&mut self) -> Option<Place> {
        match std::mem::replace(&mut self.vals, Vals::InBlock) {
            Vals::Placed(place) => {
                self.sizes[VALS] = 0;
                Some(place)
            }
            other => {
                self.vals = other;
                None
            }
        }
    }

    /// The block of the sections, and that of the values if they have their own.
    pub fn into_blocks(self) -> (Option<Buffer>, Option<Buffer>) {
        (self.block, if let Vals::Own(vals) = self.vals { Some(vals) } else { None })
    }
}
