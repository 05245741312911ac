//! The receiver's side of one rendezvous, from the peer's request to its completion or refusal.

use std::ops::Range;

use arrayvec::ArrayVec;

use crate::base::error::Error;
use crate::gpu::Path;
use crate::message::{Message, NodeMemory};
use crate::transport::{Admission, End, MAX_SPANS, Reader, Rendezvous, Source, Span, UNREADABLE};
use crate::wire::Malformed;
use crate::wire::frame::{Descriptor, SECTIONS};

/// How much one thread copies at once. Several threads can share a message, and a higher priority can overtake.
pub(super) const CHUNK_BYTES: usize = 512 << 10;
/// The same while several times as much waits. A message then tends to stay in one core's cache.
pub(super) const BACKLOG_CHUNK_BYTES: usize = 1 << 20;
/// How much one thread copies at once between GPUs, which are up to a hundred times as fast.
const GPU_CHUNK_BYTES: usize = 64 << 20;
pub(super) const MAX_PARTS: usize = MAX_SPANS / SECTIONS;

/// What one thread copies at once: a part of one message, or several small ones. Their messages and sources stay until
/// the chunk is returned.
#[derive(Default)]
pub(crate) struct Chunk {
    /// The number of each rendezvous, and which bytes of its message.
    pub(super) parts: ArrayVec<(u64, Range<usize>), MAX_PARTS>,
    pub spans: ArrayVec<Span, MAX_SPANS>,
    pub len: usize,
}

enum Step {
    /// It is not settled where the values go.
    Unplaced(Descriptor),
    Fetching(Source),
    /// The peer is yet to be told this reason.
    Refusing(u8),
    Refused,
    /// The bytes are coming in frames. Meanwhile the message is among the unfinished ones, and a stand-in keeps its place.
    Resending,
}

/// The bytes that a message still waits for.
pub(super) struct Fetch {
    pub number: u64,
    step: Step,
    /// Which bytes of the message's concatenated sections.
    pub range: Range<usize>,
    /// Where those begin that no thread or adapter has been given.
    next_byte: usize,
    missing: usize,
}

impl Fetch {
    pub fn new(
        memory: &NodeMemory,
        number: u64,
        message: &mut Message,
        descriptor: Descriptor,
        admission: Admission,
    ) -> Result<Self, End> {
        let range = descriptor.range(message.sizes());
        if range.is_empty() {
            Err(Malformed("a rendezvous is empty".into()))?;
        }
        let step = match admission {
            Admission::Ready(source) => Step::Fetching(source),
            Admission::Refused(reason) => Step::Refusing(reason),
            Admission::OncePlaced => {
                message.provide(memory).map_err(End::refusal)?;
                Step::Unplaced(descriptor)
            }
        };
        Ok(Self { number, step, next_byte: range.start, missing: range.len(), range })
    }

    pub fn is_unplaced(&self) -> bool {
        matches!(self.step, Step::Unplaced(_))
    }

    /// Whether it waits for `answer`.
    pub fn is_unanswered(&self) -> bool {
        matches!(self.step, Step::Unplaced(_) | Step::Refusing(_))
    }

    /// The bytes that can be fetched now.
    pub fn fetchable(&self) -> usize {
        if matches!(self.step, Step::Fetching(_)) { self.range.end - self.next_byte } else { 0 }
    }

    /// Starts the fetch now that the message has its memory, or returns the reason with which the peer is to be refused.
    pub fn answer(&mut self, rendezvous: &dyn Rendezvous, message: &mut Message) -> Option<u8> {
        if let Step::Unplaced(descriptor) = self.step {
            let plan = rendezvous.plan(descriptor, message.vals());
            message.set_path(plan.path);
            self.step = plan.source.map_or_else(Step::Refusing, Step::Fetching);
        }
        let Step::Refusing(reason) = self.step else { return None };
        self.step = Step::Refused;
        Some(reason)
    }

    /// Has all the bytes come in frames instead. No thread may be copying any.
    pub fn give_up(&mut self, message: &mut Message) {
        if matches!(self.step, Step::Fetching(_)) {
            self.step = Step::Refusing(UNREADABLE);
            message.restart();
            if message.is_direct_to_gpu() {
                message.set_path(Path::Refused);
            }
        }
    }

    /// Returns whether the peer may send the bytes, which it may once after a refusal.
    pub fn begin_resend(&mut self) -> bool {
        let is_refused = matches!(self.step, Step::Refused);
        if is_refused {
            self.step = Step::Resending;
        }
        is_refused
    }

    /// Adds about `step` further bytes to a chunk. Returns false if the message has no room for them yet.
    pub fn add_to(
        &mut self,
        memory: &NodeMemory,
        message: &mut Message,
        chunk: &mut Chunk,
        step: usize,
    ) -> Result<bool, End> {
        let Step::Fetching(Source { descriptor, .. }) = &self.step else { return Ok(true) };
        let len = match self.fetchable() {
            rest if message.is_direct_to_gpu() => rest.min(GPU_CHUNK_BYTES),
            // A short tail is not worth a call of its own.
            rest if rest < step + step / 4 => rest,
            _ => step,
        };
        message.provide(memory).map_err(End::refusal)?;
        let Some(part) = message.make_room(self.next_byte..self.next_byte + len)? else {
            return Ok(false);
        };
        for (section, offset, into) in message.raw_parts(part.clone(), true) {
            let address = descriptor.addresses[section].wrapping_add(offset as u64);
            chunk.spans.push(Span { kind: descriptor.kind, address, into });
        }
        self.next_byte = part.end;
        chunk.len += part.len();
        chunk.parts.push((self.number, part));
        Ok(true)
    }

    /// Has an adapter read as much as it takes. Returns false if its queue is full.
    ///
    /// # Safety
    /// This and the message are kept until all reads have been reaped, or the transport has been halted.
    pub unsafe fn start_reads(&mut self, reader: &dyn Reader, message: &mut Message) -> Result<bool, Error> {
        let Step::Fetching(source) = &self.step else { return Ok(true) };
        loop {
            let offset = self.next_byte - self.range.start;
            let Some(into) = message.room_for_vals(offset)? else { return Ok(true) };
            // SAFETY: as the caller promises. Each byte is given out once, and GPU memory only on a direct path.
            match unsafe { reader.start_read(self.number, source, offset, into) } {
                0 => return Ok(false),
                len => self.next_byte += len,
            }
        }
    }

    /// The part that an adapter's next finished read has brought, since its reads finish in order.
    pub fn next_read(&self, len: usize) -> Range<usize> {
        self.range.end - self.missing..self.range.end - self.missing + len
    }

    /// Counts a part as fetched, and returns whether it was the last.
    pub fn note_fetched(&mut self, message: &mut Message, part: Range<usize>) -> Result<bool, Error> {
        self.missing -= part.len();
        message.note_filled(part)?;
        Ok(self.missing == 0)
    }
}
