//! The bytes that a link is writing: frames, with pieces of lent messages between them.

use std::io::{self, IoSlice};
use std::ops::Range;

use arrayvec::ArrayVec;

use super::message::cut;
use super::pipe::Pipe;
use crate::memory::{Lent, SECTIONS};
use crate::wire::frame::{Envelope, Frame};

/// How much of a large message is written before a higher priority gets its turn.
const PIECE_BYTES: usize = 256 << 10;
const MAX_PIECES: usize = 16;
/// How many messages can be interrupted at once. Part of the protocol.
pub(super) const MAX_UNFINISHED: usize = 16;
/// Frames are gathered up to this, in buffers that have some more room for the last one.
pub(super) const FRAME_BYTES: usize = 64 << 10;

pub(super) fn frame_buffer() -> Vec<u8> {
    Vec::with_capacity(FRAME_BYTES + (16 << 10))
}

struct Sending {
    rank: (bool, i32),
    lent: Lent,
    total: usize,
    sent: usize,
}

pub(super) struct Piece {
    /// The piece follows this many bytes of frames.
    after: usize,
    range: Range<usize>,
    /// Its message if this is the last piece. Otherwise that is the latest unfinished one.
    finishes: Option<Lent>,
}

pub(super) type Pieces = ArrayVec<Piece, MAX_PIECES>;

pub(super) struct Batch {
    pub frames: Vec<u8>,
    pieces: Pieces,
    piece_bytes: usize,
    written: usize,
    unfinished: ArrayVec<Sending, MAX_UNFINISHED>,
}

impl Batch {
    pub fn new() -> Self {
        Self {
            frames: frame_buffer(),
            pieces: Pieces::new(),
            piece_bytes: 0,
            written: 0,
            unfinished: ArrayVec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// A piece that does not finish its message always fills the batch.
    pub fn is_full(&self) -> bool {
        self.frames.len() >= FRAME_BYTES || self.piece_bytes >= PIECE_BYTES || self.pieces.is_full()
    }

    pub fn is_mid_message(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn can_start(&self, rank: (bool, i32)) -> bool {
        !self.unfinished.is_full() && self.unfinished.last().is_none_or(|latest| rank > latest.rank)
    }

    pub fn start(&mut self, envelope: Envelope, lent: Lent) {
        let sending = Sending { rank: envelope.meta.rank(), lent, total: envelope.total() as usize, sent: 0 };
        self.add_piece(sending, |piece| Frame::Message { envelope, piece });
    }

    /// Adds a piece of the latest unfinished message, if there is one.
    pub fn resume(&mut self) -> bool {
        self.unfinished.pop().map(|sending| self.add_piece(sending, |piece| Frame::More { piece })).is_some()
    }

    fn add_piece(&mut self, sending: Sending, header: impl FnOnce(u32) -> Frame) {
        let rest = sending.total - sending.sent;
        // A short tail is not worth a write of its own.
        let len = if rest < PIECE_BYTES + PIECE_BYTES / 4 { rest } else { PIECE_BYTES };
        let range = sending.sent..sending.sent + len;
        header(len as u32).encode(&mut self.frames);
        let finishes = if len == rest {
            Some(sending.lent)
        } else {
            self.unfinished.push(Sending { sent: range.end, ..sending });
            None
        };
        self.pieces.push(Piece { after: self.frames.len(), range, finishes });
        self.piece_bytes += len;
    }

    fn with_unwritten<R>(&self, consume: impl FnOnce(&[IoSlice<'_>]) -> R) -> R {
        if self.pieces.is_empty() {
            return consume(&[IoSlice::new(&self.frames[self.written..])]);
        }
        let mut slices = ArrayVec::<_, { MAX_PIECES * (SECTIONS + 1) + 1 }>::new();
        let mut framed = 0;
        for piece in &self.pieces {
            slices.push(IoSlice::new(&self.frames[framed..piece.after]));
            framed = piece.after;
            let lent = piece.finishes.as_ref().or(self.unfinished.last().map(|sending| &sending.lent));
            let sections = lent.expect("a piece has a message").sections();
            let parts = cut(sections.map(<[u8]>::len), piece.range.clone());
            slices.extend(parts.map(|(section, part)| IoSlice::new(&sections[section][part])));
        }
        slices.push(IoSlice::new(&self.frames[framed..]));
        let mut unwritten = &mut slices[..];
        IoSlice::advance_slices(&mut unwritten, self.written);
        consume(unwritten)
    }

    /// Writes what the pipe takes. Once that is all, the batch is empty and its pieces are in `spent`.
    pub fn write(&mut self, pipe: &dyn Pipe, spent: &mut Pieces) -> io::Result<usize> {
        let written = self.with_unwritten(|slices| pipe.write(slices))?;
        self.written += written;
        if self.written == self.frames.len() + self.piece_bytes {
            self.frames.clear();
            spent.extend(self.pieces.drain(..));
            (self.written, self.piece_bytes) = (0, 0);
        }
        Ok(written)
    }

    /// A batch that holds no caller's memory, and completes the frames that this one has begun.
    pub fn detached(&self) -> Self {
        let mut detached = Self::new();
        self.with_unwritten(|slices| {
            slices.iter().for_each(|slice| detached.frames.extend_from_slice(slice))
        });
        detached
    }
}
