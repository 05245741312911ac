//! The bytes that a link is writing: frames, with pieces of lent messages between them.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;

use arrayvec::ArrayVec;

use super::message::cut;
use super::pipe::Pipe;
use crate::memory::{Lent, SECTIONS};
use crate::wire::frame::{Envelope, Frame, Grant};

/// How much of a large message is written before a higher priority gets its turn.
const PIECE_BYTES: usize = 256 << 10;
pub(super) const MAX_PIECES: usize = 16;
/// How many messages can be interrupted at once. Part of the protocol.
pub(super) const MAX_UNFINISHED: usize = 16;
/// Frames are gathered up to this, in buffers that have some more room for the last one.
pub(super) const FRAME_BYTES: usize = 64 << 10;

pub(super) fn frame_buffer() -> Vec<u8> {
    Vec::with_capacity(FRAME_BYTES + (16 << 10))
}

struct Sending {
    number: u64,
    rank: (bool, i32),
    lent: Lent,
    total: usize,
    sent: usize,
}

pub(super) struct Piece {
    /// The piece follows this many bytes of frames.
    pub after: usize,
    /// The number of its message.
    message: u64,
    pub range: Range<usize>,
    /// Its message if this is the last piece. Otherwise that is the latest unfinished one.
    finishes: Option<Lent>,
}

impl Piece {
    /// Its bytes, given its message.
    pub fn parts<'a>(&self, message: &'a Lent) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let sections = message.sections();
        cut(sections.map(<[u8]>::len), self.range.clone())
            .map(move |(section, part)| &sections[section][part])
    }

    /// The message of `other`, if this is its last piece.
    pub fn message_of(&self, other: &Self) -> Option<&Lent> {
        self.finishes.as_ref().filter(|_| self.message == other.message)
    }
}

pub(super) type Pieces = ArrayVec<Piece, MAX_PIECES>;

#[derive(Default)]
pub(super) struct Batch {
    /// Bytes of earlier batches that a broken connection has lost. They go first.
    replay: VecDeque<u8>,
    pub frames: Vec<u8>,
    pieces: Pieces,
    piece_bytes: usize,
    written: usize,
    unfinished: ArrayVec<Sending, MAX_UNFINISHED>,
    messages: u64,
}

impl Batch {
    pub fn new() -> Self {
        Self { frames: frame_buffer(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.replay.is_empty()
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

    /// With a grant, `lent` lacks the values.
    pub fn start(&mut self, envelope: Envelope, lent: Lent, grant: Option<Grant>) {
        self.messages += 1;
        let total = lent.sections().iter().map(|section| section.len()).sum();
        let sending = Sending { number: self.messages, rank: envelope.meta.rank(), lent, total, sent: 0 };
        self.add_piece(sending, |piece| match grant {
            Some(grant) => Frame::Offer { envelope, piece, grant },
            None => Frame::Message { envelope, piece },
        });
    }

    /// Adds a piece of the latest unfinished message, if there is one.
    pub fn resume(&mut self) -> bool {
        self.unfinished.pop().map(|sending| self.add_piece(sending, |piece| Frame::More { piece })).is_some()
    }

    fn add_piece(&mut self, sending: Sending, header: impl FnOnce(u32) -> Frame) {
        let rest = sending.total - sending.sent;
        // A short tail is not worth a write of its own.
        let len = if rest < PIECE_BYTES + PIECE_BYTES / 4 { rest } else { PIECE_BYTES };
        let (message, range) = (sending.number, sending.sent..sending.sent + len);
        header(len as u32).encode(&mut self.frames);
        let finishes = if len == rest {
            Some(sending.lent)
        } else {
            self.unfinished.push(Sending { sent: range.end, ..sending });
            None
        };
        self.pieces.push(Piece { after: self.frames.len(), message, range, finishes });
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
            slices.extend(piece.parts(lent.expect("a piece has a message")).map(IoSlice::new));
        }
        slices.push(IoSlice::new(&self.frames[framed..]));
        let mut unwritten = &mut slices[..];
        IoSlice::advance_slices(&mut unwritten, self.written);
        consume(unwritten)
    }

    /// Writes what the pipe takes.
    pub fn write(&mut self, pipe: &dyn Pipe) -> io::Result<usize> {
        if !self.replay.is_empty() {
            let written = pipe.write(&[IoSlice::new(self.replay.as_slices().0)])?;
            self.replay.drain(..written);
            if self.replay.is_empty() {
                self.replay = VecDeque::new();
            }
            return Ok(written);
        }
        let written = self.with_unwritten(|slices| pipe.write(slices))?;
        self.written += written;
        Ok(written)
    }

    /// If all has been written, shows the frames, hands the pieces over and leaves the batch empty.
    pub fn clear_if_written(&mut self, take: impl FnOnce(&[u8], arrayvec::Drain<'_, Piece, MAX_PIECES>)) {
        if self.written == self.frames.len() + self.piece_bytes && self.written > 0 {
            take(&self.frames, self.pieces.drain(..));
            self.frames.clear();
            (self.written, self.piece_bytes) = (0, 0);
        }
    }

    /// The message of a piece of an earlier batch, if its last piece was in none of those.
    pub fn message_of(&self, piece: &Piece) -> Option<&Lent> {
        let unfinished = self.unfinished.iter().find(|sending| sending.number == piece.message);
        self.pieces.iter().find_map(|own| own.message_of(piece)).or(unfinished.map(|sending| &sending.lent))
    }

    /// Goes back to where the peer has got: `written` bytes into this batch, or `lost` before it. Returns false
    /// if so much was never written.
    pub fn rewind(&mut self, lost: Vec<u8>, written: u64) -> bool {
        let is_possible = written <= self.written as u64;
        if is_possible {
            (self.replay, self.written) = (lost.into(), written as usize);
        }
        is_possible
    }

    /// A batch that holds no caller's memory, and completes the frames that this one has begun.
    pub fn detached(&self) -> Self {
        let mut frames = Vec::from_iter(self.replay.iter().copied());
        self.with_unwritten(|slices| slices.iter().for_each(|slice| frames.extend_from_slice(slice)));
        Self { frames, ..Self::default() }
    }
}
