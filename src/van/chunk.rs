//! What one thread copies from a peer's memory at once.

use std::ops::Range;

use arrayvec::ArrayVec;

use crate::base::error::Result;
use crate::gpu::cuda::Copying;
use crate::memory::GpuSpan;
use crate::message::Message;
use crate::transport::pipe::{MAX_SPANS, Span};
use crate::wire::frame::SECTIONS;

pub(super) const MAX_PARTS: usize = MAX_SPANS / SECTIONS;

/// Where in the peer's memory a loan is.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// The address of each section in its process.
    Process([u64; SECTIONS]),
    /// That of the values in its shared heap. The rest has come in frames.
    SharedHeap(usize),
}

/// A part of a loan, or several small ones. Their messages stay until the chunk is
/// returned.
#[derive(Default)]
pub(super) struct Chunk {
    /// Each loan, and which bytes of its message.
    pub parts: ArrayVec<(u64, Range<usize>), MAX_PARTS>,
    pub len: usize,
    pub spans: ArrayVec<Span, MAX_SPANS>,
    /// From addresses in the peer's shared heap.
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
                Origin::SharedHeap(address) => {
                    self.shelved.push(Span { address: (address + offset) as u64, into })
                }
            }
        }
    }

    /// # Safety
    /// It has not been returned.
    pub unsafe fn copy_from_shared_heap(&self) {
        for Span { address, into } in &self.shelved {
            let from = std::ptr::with_exposed_provenance(*address as usize);
            // SAFETY: the messages and the shared heap are kept until then, and each byte is claimed once. If the peer changes
            // the values, only the copy is wrong.
            unsafe { into.cast::<u8>().as_ptr().copy_from_nonoverlapping(from, into.len()) };
        }
    }

    /// # Safety
    /// It has not been returned.
    pub unsafe fn copy_between_gpus(&self) -> Result<()> {
        // SAFETY: the messages and their mappings are kept until then, and each byte is claimed once.
        let started = self.copies.iter().map(|&(from, into)| unsafe { crate::gpu::start_copy(into, from) });
        started.collect::<Result<ArrayVec<_, MAX_PARTS>>>()?.into_iter().try_for_each(Copying::wait)
    }
}
