//! A small message that has been received, in a form that is cheap to make and to move.

use std::ptr::NonNull;

use bytemuck::{bytes_of, cast_ref};

use super::node_memory::NodeMemory;
use super::received::Message;
use crate::base::error::Result;
use crate::memory::{ALIGNMENT, Buffer, Sections};
use crate::wire::control::Holder;
use crate::wire::frame::{Meta, ReadFrame, SECTIONS, SmallHeader};

pub(crate) struct SmallMessage {
    pub sender: Holder,
    /// Holds the sections as a [`Message`]'s does, and the header in its scratch bytes.
    block: Buffer,
}

/// Where each section starts in the block, and where the block ends.
#[inline(always)]
fn offsets([keys, vals, lens, body]: [usize; SECTIONS]) -> ([usize; SECTIONS], usize) {
    let padded = |size: usize| (size + ALIGNMENT - 1) & !(ALIGNMENT - 1);
    let vals_at = padded(keys);
    let lens_at = vals_at + padded(vals);
    let body_at = lens_at + padded(lens);
    ([0, vals_at, lens_at, body_at], body_at + padded(body))
}

impl SmallMessage {
    #[inline(always)]
    pub fn copy_of(memory: &NodeMemory, sender: Holder, frame: ReadFrame<'_>) -> Result<Self> {
        match frame.header.sizes() {
            // Most messages have one key and no body, for which the compiler leaves out half the work.
            [8, vals, lens, 0] => Self::copy_sized(memory, sender, frame, [8, vals, lens, 0]),
            sizes => Self::copy_sized(memory, sender, frame, sizes),
        }
    }

    #[inline(always)]
    fn copy_sized(
        memory: &NodeMemory,
        sender: Holder,
        frame: ReadFrame<'_>,
        sizes: [usize; SECTIONS],
    ) -> Result<Self> {
        let (starts, len) = offsets(sizes);
        let mut block = memory.pool.buffer(len)?;
        block.scratch_mut().copy_from_slice(bytes_of(frame.header));
        for ((section, start), size) in frame.sections().into_iter().zip(starts).zip(sizes) {
            if size > 0 {
                block[start..][..size].copy_from_slice(section);
            }
        }
        Ok(Self { sender, block })
    }

    #[inline(always)]
    pub fn header(&self) -> &SmallHeader {
        cast_ref(self.block.scratch())
    }

    #[inline(always)]
    pub fn meta(&self) -> Meta {
        Meta { incarnation: self.sender.incarnation, ..self.header().meta() }
    }

    /// Where the sections are, which stays so when the message moves. Empty ones are aligned too.
    #[inline(always)]
    pub fn raw_sections(&self) -> [NonNull<[u8]>; SECTIONS] {
        let (first, sizes) = (self.block.as_raw(), self.header().sizes());
        let (starts, _) = offsets(sizes);
        let raw = |section: usize| {
            // SAFETY: the block was sized by the same offsets.
            NonNull::slice_from_raw_parts(unsafe { first.add(starts[section]) }, sizes[section])
        };
        [raw(0), raw(1), raw(2), raw(3)]
    }

    #[inline(always)]
    pub fn sections(&self) -> Sections<'_> {
        let [keys, vals, lens, body] = self.raw_sections();
        // SAFETY: the message owns these bytes.
        unsafe { [keys.as_ref(), vals.as_ref(), lens.as_ref(), body.as_ref()] }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.block.is_empty()
    }

    /// `None` if the sections are all empty.
    #[inline(always)]
    pub fn into_block(self) -> Option<Buffer> {
        if self.is_empty() { None } else { Some(self.block) }
    }
}

impl From<SmallMessage> for Message {
    #[inline(always)]
    fn from(small: SmallMessage) -> Self {
        // SAFETY: the block was sized for these sections.
        unsafe { Self::in_block(small.sender.id, small.meta(), small.header().sizes(), small.into_block()) }
    }
}
