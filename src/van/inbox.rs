//! Turns a link's bytes into whole messages, in order.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::ops::Range;

use arrayvec::ArrayVec;

use super::batch::MAX_UNFINISHED;
use super::message::Message;
use super::pipe::{MAX_SPANS, Pipe, Span};
use crate::memory::SECTIONS;
use crate::wire::Malformed;
use crate::wire::frame::Frame;

const STAGING_BYTES: usize = 64 << 10;
/// After a piece this long, another is likely, and only its header should pass through the staging buffer.
const LARGE_PIECE_BYTES: usize = 16 << 10;
const HEADER_READ_BYTES: usize = 512;
/// How much of a loan one call copies. Several threads can share a loan, and a higher priority can overtake.
const CHUNK_BYTES: usize = 512 << 10;
const MAX_SHARES: usize = MAX_SPANS / SECTIONS;

struct Fetch {
    loan: u64,
    addresses: [u64; SECTIONS],
    claimed: usize,
    missing: usize,
}

/// What one thread fetches in one call: a part of a loan, or several small ones. Their messages stay in the
/// inbox until the chunk is returned.
#[derive(Default)]
pub(super) struct Chunk {
    /// Each loan, and the bytes of it.
    shares: ArrayVec<(u64, usize), MAX_SHARES>,
    pub len: usize,
    pub spans: ArrayVec<Span, MAX_SPANS>,
}

pub(super) struct Inbox {
    staging: Box<[u8]>,
    staged: Range<usize>,
    read_ahead: usize,
    /// Messages of which more is to come, each with the bytes that it has.
    unfinished: ArrayVec<(Message, usize), MAX_UNFINISHED>,
    /// What is left of the current piece, which belongs to the last of `unfinished`.
    piece_left: usize,
    /// In the order of delivery. A loan holds back what follows it.
    arrivals: VecDeque<(Message, Option<Fetch>)>,
    loans: u64,
    unclaimed_bytes: usize,
    chunks_out: usize,
    pub growths: u64,
}

impl Inbox {
    pub fn new(queue_capacity: usize) -> Self {
        Self {
            staging: vec![0; STAGING_BYTES].into(),
            staged: 0..0,
            read_ahead: STAGING_BYTES,
            unfinished: ArrayVec::new(),
            piece_left: 0,
            arrivals: VecDeque::with_capacity(queue_capacity),
            loans: 0,
            unclaimed_bytes: 0,
            chunks_out: 0,
            growths: 0,
        }
    }

    /// Reads once, into the current piece and then the staging buffer. Returns the bytes read, and whether
    /// there may be more. Call it only when `next_frame` has found nothing.
    pub fn read(&mut self, pipe: &dyn Pipe) -> io::Result<(usize, bool)> {
        self.staging.copy_within(self.staged.clone(), 0);
        self.staged = 0..self.staged.len();
        let mut slices = ArrayVec::<_, { SECTIONS + 1 }>::new();
        if let Some((message, filled)) = self.unfinished.last_mut() {
            slices.extend(message.parts_mut(*filled..*filled + self.piece_left).map(IoSliceMut::new));
        }
        let ahead = self.read_ahead.min(STAGING_BYTES - self.staged.end);
        slices.push(IoSliceMut::new(&mut self.staging[self.staged.end..][..ahead]));
        let read = pipe.read(&mut slices)?;
        drop(slices);

        let (offered, in_piece) = (self.piece_left + ahead, read.min(self.piece_left));
        self.staged.end += read - in_piece;
        if in_piece > 0 {
            self.advance_piece(in_piece);
        }
        Ok((read, read == offered))
    }

    /// Reads once, and forgets it.
    pub fn discard(&mut self, pipe: &dyn Pipe) -> io::Result<usize> {
        pipe.read(&mut [IoSliceMut::new(&mut self.staging)])
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame>, Malformed> {
        // While a piece lacks bytes, none are staged.
        let Some((frame, len)) = Frame::decode(&self.staging[self.staged.clone()])? else { return Ok(None) };
        self.staged.start += len;
        Ok(Some(frame))
    }

    pub fn begin_message(&mut self, message: Message, piece: u32) -> Result<(), Malformed> {
        // A whole small message needs no place among the unfinished ones, but its sender counts one.
        let refused = self.unfinished.try_push((message, 0));
        refused.map_err(|_| Malformed(format!("more than {MAX_UNFINISHED} messages are unfinished")))?;
        self.begin_piece(piece)
    }

    pub fn begin_piece(&mut self, piece: u32) -> Result<(), Malformed> {
        let piece = piece as usize;
        let fits = self.unfinished.last_mut().filter(|(message, filled)| piece <= message.total() - filled);
        let (message, filled) =
            fits.ok_or_else(|| Malformed(format!("a piece of {piece} bytes fits no message")))?;
        let staged = piece.min(self.staged.len());
        message.fill(*filled, &self.staging[self.staged.start..][..staged]);
        self.staged.start += staged;
        self.read_ahead = if piece >= LARGE_PIECE_BYTES { HEADER_READ_BYTES } else { STAGING_BYTES };
        self.piece_left = piece;
        self.advance_piece(staged);
        Ok(())
    }

    fn advance_piece(&mut self, bytes: usize) {
        self.piece_left -= bytes;
        let (message, filled) = self.unfinished.last_mut().expect("a piece has a message");
        *filled += bytes;
        if *filled == message.total() {
            let (message, _) = self.unfinished.pop().expect("it was just seen");
            self.arrive(message, None);
        }
    }

    pub fn begin_loan(&mut self, message: Message, addresses: [u64; SECTIONS]) -> Result<(), Malformed> {
        let missing = message.total();
        if missing == 0 {
            return Err(Malformed("a loan is empty".into()));
        }
        self.arrive(message, Some(Fetch { loan: self.loans, addresses, claimed: 0, missing }));
        self.loans += 1;
        self.unclaimed_bytes += missing;
        Ok(())
    }

    fn arrive(&mut self, message: Message, fetch: Option<Fetch>) {
        let rank = message.meta.rank();
        let overtaken =
            self.arrivals.iter().rev().take_while(|(earlier, _)| earlier.meta.rank() < rank).count();
        self.growths += u64::from(self.arrivals.len() == self.arrivals.capacity());
        self.arrivals.insert(self.arrivals.len() - overtaken, (message, fetch));
    }

    pub fn next_message(&mut self) -> Option<Message> {
        self.arrivals.front().filter(|(_, fetch)| fetch.is_none())?;
        self.arrivals.pop_front().map(|(message, _)| message)
    }

    pub fn unclaimed_bytes(&self) -> usize {
        self.unclaimed_bytes
    }

    pub fn claim_chunk(&mut self) -> Option<Chunk> {
        // Half is left for another thread.
        let room = CHUNK_BYTES.min(self.unclaimed_bytes / 2);
        let mut chunk = Chunk::default();
        let loans =
            self.arrivals.iter_mut().filter_map(|(message, fetch)| Some((&*message, fetch.as_mut()?)));
        for (message, fetch) in loans.filter(|(message, fetch)| fetch.claimed < message.total()) {
            let rest = message.total() - fetch.claimed;
            if chunk.shares.is_full() || chunk.len > 0 && chunk.len + rest > room {
                break;
            }
            let len = if rest < CHUNK_BYTES + CHUNK_BYTES / 4 { rest } else { CHUNK_BYTES };
            chunk.spans.extend(message.raw_parts(fetch.claimed..fetch.claimed + len).map(
                |(section, offset, into)| Span {
                    address: fetch.addresses[section].wrapping_add(offset as u64),
                    into,
                },
            ));
            chunk.shares.push((fetch.loan, len));
            chunk.len += len;
            fetch.claimed += len;
        }
        self.unclaimed_bytes -= chunk.len;
        self.chunks_out += usize::from(chunk.len > 0);
        (chunk.len > 0).then_some(chunk)
    }

    /// Returns the numbers of the loans that this chunk completes.
    pub fn return_chunk(&mut self, chunk: &Chunk, is_fetched: bool) -> ArrayVec<u64, MAX_SHARES> {
        self.chunks_out -= 1;
        let complete = |&(loan, len): &(u64, usize)| {
            let mut fetches = self.arrivals.iter_mut().map(|(_, fetch)| fetch);
            let slot = fetches.find(|fetch| fetch.as_ref().is_some_and(|fetch| fetch.loan == loan))?;
            let completed = slot.take_if(|fetch| {
                fetch.missing -= len;
                fetch.missing == 0
            });
            completed.map(|_| loan)
        };
        chunk.shares.iter().filter(|_| is_fetched).filter_map(complete).collect()
    }

    /// Frees the buffers of an inbox that is empty and never read again.
    pub fn release(&mut self) {
        (self.staging, self.staged, self.arrivals) = (Box::default(), 0..0, VecDeque::new());
    }

    /// Gives up every undelivered message, unless a thread is still fetching into one.
    pub fn abandon(&mut self) -> Option<Vec<Message>> {
        if self.chunks_out > 0 {
            return None;
        }
        (self.piece_left, self.unclaimed_bytes) = (0, 0);
        let unfinished = self.unfinished.drain(..).map(|(message, _)| message);
        Some(unfinished.chain(self.arrivals.drain(..).map(|(message, _)| message)).collect())
    }
}
