//! What one thread copies from a peer's memory at once.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::message::Message;
use super::pipe::{MAX_SPANS, Span};
use crate::cuda::{Copying, GpuSpan};
use crate::error::Result;
use crate::memory::SECTIONS;

pub(super) const MAX_PARTS: usize = MAX_SPANS / SECTIONS;

/// Where in the peer's memory a loan is.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// The address of each section in its process.
    Process([u64; SECTIONS]),
    /// That of the values in its shelf. The rest has come in frames.
    Shelf(usize),
}

/// A part of a loan, or several small ones. Their messages stay until the chunk is
/// returned.
#[derive(Default)]
pub(super) struct Chunk {
    /// Each loan, and which bytes of its message.
    pub parts: ArrayVec<(u64, Range<usize>), MAX_PARTS>,
    pub len: usize,
    pub spans: ArrayVec<Span, MAX_SPANS>,
    /// From addresses in the peer's shelf.
    pub shelved: ArrayVec<Span, MAX_PARTS>,
    /// From addresses on a GPU.
    pub copies: ArrayVec<(usize, GpuSpan), MAX_PARTS>,
}

impl Chunk {
    pub fn add_spans(&mut self, origin: Origin, message: &Message, part: Range<usize>) {
        for (section, offset, into) in message.raw_parts(part, true) {
            match origin {
                Origin::Process(addresses) => {
                    self.spans.push(Span { address: addresses[section].wrapping_add(offset as u64), into })
                }
                Origin::Shelf(address) => {
                    self.shelved.push(Span { address: (address + offset) as u64, into })
                }
            }
        }
    }

    /// # Safety
    /// It has not been returned.
    pub unsafe fn copy_from_shelf(&self) {
        for Span { address, into } in &self.shelved {
            let from = std::ptr::with_exposed_provenance(*address as usize);
            // SAFETY: the messages and the shelf are kept until then, and each byte is claimed once. If the peer changes
            // the values, only the copy is wrong.
            unsafe { into.cast::<u8>().as_ptr().copy_from_nonoverlapping(from, into.len()) };
        }
    }

    /// # Safety
    /// It has not been returned.
    pub unsafe fn copy_between_gpus(&self) -> Result<()> {
        // SAFETY: the messages and their mappings are kept until then, and each byte is claimed once.
        let started = self.copies.iter().map(|&(from, into)| unsafe { into.start_copy(from) });
        started.collect::<Result<ArrayVec<_, MAX_PARTS>>>()?.into_iter().try_for_each(Copying::wait)
    }
}
