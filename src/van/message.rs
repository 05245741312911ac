//! A received message, and the memory that it lands in.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::error::Result;
use crate::id::NodeId;
use crate::memory::{ALIGNMENT, Buffer, Claim, Landing, Place, Pool, SECTIONS, Sections};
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
    Landed(Arc<Landing>),
}

pub(crate) struct Message {
    pub sender: NodeId,
    pub meta: Meta,
    sizes: [usize; SECTIONS],
    /// Holds the sections, each aligned. `None` if they are all empty.
    block: Option<Buffer>,
    vals: Vals,
    /// Its place in line for a server's own buffer.
    claim: Option<Claim>,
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
        let mut message = Self { sender, meta: envelope.meta, sizes, block: None, vals, claim: None };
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
            (Vals::Landed(landing), _) if section == VALS => landing.as_raw().cast(),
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

    /// The bytes `range` of the concatenated sections, with or without the values. They are not borrowed.
    pub(super) fn raw_parts(
        &self,
        range: Range<usize>,
        has_vals: bool,
    ) -> impl Iterator<Item = (usize, usize, NonNull<[u8]>)> {
        let mut sizes = self.sizes;
        sizes[VALS] *= usize::from(has_vals);
        cut(sizes, range).map(|(section, part)| {
            // SAFETY: `cut` keeps the part inside its section.
            let start = unsafe { self.raw(section).cast::<u8>().add(part.start) };
            (section, part.start, NonNull::slice_from_raw_parts(start, part.len()))
        })
    }

    pub(super) fn parts_mut(
        &mut self,
        range: Range<usize>,
        has_vals: bool,
    ) -> impl Iterator<Item = &mut [u8]> {
        // SAFETY: the parts do not overlap, and the message is borrowed exclusively.
        self.raw_parts(range, has_vals).map(|(_, _, mut part)| unsafe { part.as_mut() })
    }

    /// Copies bytes to their position in the concatenated sections.
    fn fill(&mut self, at: usize, mut bytes: &[u8]) {
        for part in self.parts_mut(at..at + bytes.len(), true) {
            part.copy_from_slice(bytes.split_off(..part.len()).expect("the parts add up to the bytes"));
        }
    }

    /// The values from this offset on, unless there are none.
    pub(super) fn vals_from(&self, offset: usize) -> Option<NonNull<[u8]>> {
        let start = self.sizes[..VALS].iter().sum::<usize>();
        self.raw_parts(start + offset..start + self.sizes[VALS], true).next().map(|(_, _, part)| part)
    }

    pub fn is_claimed(&self) -> bool {
        self.claim.is_some()
    }

    /// Gets in line for a buffer. If `is_unread` and the buffer is free, the values will be read straight into it.
    pub fn claim(&mut self, landing: &Arc<Landing>, is_unread: bool) {
        let fits = self.sizes[VALS] <= landing.as_raw().len();
        let claim = landing.claim(is_unread && fits && matches!(self.vals, Vals::Own(_)));
        if claim.has_it() {
            self.vals = Vals::Landed(landing.clone());
        }
        self.claim = Some(claim);
    }

    /// Copies the values to the buffer that they are in line for, unless they are there. Keep the result until they
    /// have been handled. The error is the size of a buffer that is too small.
    pub fn settle(&mut self) -> std::result::Result<Option<Claim>, usize> {
        let Some(mut claim) = self.claim.take() else { return Ok(None) };
        if !self.meta.push {
            return Ok(Some(claim));
        }
        let (into, vals) = (claim.landing.as_raw(), self.raw(VALS));
        if vals.len() > into.len() {
            return Err(into.len());
        }
        if !claim.has_it() && claim.take() {
            // SAFETY: they fit, and the claim has the buffer.
            unsafe { into.cast::<u8>().copy_from_nonoverlapping(vals.cast(), vals.len()) };
            if matches!(self.vals, Vals::InBlock) {
                // The later sections follow the values, unless those are elsewhere.
                let (start, end) = (self.offset(VALS + 1), self.offset(SECTIONS));
                let to = self.offset(VALS);
                self.block.iter_mut().for_each(|block| block.copy_within(start..end, to));
            }
            self.vals = Vals::Landed(claim.landing.clone());
        }
        Ok(Some(claim))
    }

    /// The server's own buffer, if the values are in one.
    pub fn landing(&self) -> Option<&Landing> {
        if let Vals::Landed(landing) = &self.vals { Some(landing) } else { None }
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
