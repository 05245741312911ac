//! Turns a link's bytes into whole messages, in order.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::batch::MAX_UNFINISHED;
use super::message::Message;
use super::pipe::{MAX_SPANS, Pipe, Span};
use crate::memory::{Registration, SECTIONS};
use crate::wire::Malformed;
use crate::wire::frame::{Frame, Grant, VALS};

const STAGING_BYTES: usize = 64 << 10;
/// After a piece this long, another is likely, and only its header should pass through the staging buffer.
const LARGE_PIECE_BYTES: usize = 16 << 10;
const HEADER_READ_BYTES: usize = 512;
/// How much of a loan one call copies. Several threads can share a loan, and a higher priority can overtake.
const CHUNK_BYTES: usize = 512 << 10;
const MAX_SHARES: usize = MAX_SPANS / SECTIONS;

/// Values that a device reads.
pub(super) struct Offer {
    pub loan: u64,
    pub grant: Grant,
    /// The bytes whose reads have been started.
    pub started: usize,
    /// Whether it is settled where they go, and `registration` is that memory's.
    pub is_prepared: bool,
    pub registration: Option<Arc<Registration>>,
}

enum Source {
    /// Every section is copied from the peer's process.
    Process {
        addresses: [u64; SECTIONS],
        claimed: usize,
    },
    Device(Offer),
}

struct Fetch {
    loan: u64,
    source: Source,
    missing: usize,
}

/// A message of which more is to come.
struct Unfinished {
    message: Message,
    filled: usize,
    /// If its values come by another way.
    fetch: Option<Fetch>,
}

impl Unfinished {
    fn missing(&self) -> usize {
        self.message.total() - self.fetch.as_ref().map_or(0, |fetch| fetch.missing) - self.filled
    }

    fn next_parts(&mut self, len: usize) -> impl Iterator<Item = &mut [u8]> {
        self.message.parts_mut(self.filled..self.filled + len, self.fetch.is_none())
    }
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
    unfinished: ArrayVec<Unfinished, MAX_UNFINISHED>,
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
        if let Some(latest) = self.unfinished.last_mut() {
            slices.extend(latest.next_parts(self.piece_left).map(IoSliceMut::new));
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
        self.begin(Unfinished { message, filled: 0, fetch: None }, piece)
    }

    pub fn begin_offer(&mut self, message: Message, piece: u32, grant: Grant) -> Result<(), Malformed> {
        let offer = Offer { loan: self.loans, grant, started: 0, is_prepared: false, registration: None };
        let fetch = Some(self.next_loan(Source::Device(offer), message.size(VALS))?);
        self.begin(Unfinished { message, filled: 0, fetch }, piece)
    }

    fn begin(&mut self, message: Unfinished, piece: u32) -> Result<(), Malformed> {
        // A whole small message needs no place among the unfinished ones, but its sender counts one.
        let refused = self.unfinished.try_push(message);
        refused.map_err(|_| Malformed(format!("more than {MAX_UNFINISHED} messages are unfinished")))?;
        self.begin_piece(piece)
    }

    pub fn begin_piece(&mut self, piece: u32) -> Result<(), Malformed> {
        let piece = piece as usize;
        let fits = self.unfinished.last_mut().filter(|latest| piece <= latest.missing());
        let latest = fits.ok_or_else(|| Malformed(format!("a piece of {piece} bytes fits no message")))?;
        let staged = piece.min(self.staged.len());
        let mut bytes = &self.staging[self.staged.clone()];
        for part in latest.next_parts(staged) {
            part.copy_from_slice(bytes.split_off(..part.len()).expect("that much is staged"));
        }
        self.staged.start += staged;
        self.read_ahead = if piece >= LARGE_PIECE_BYTES { HEADER_READ_BYTES } else { STAGING_BYTES };
        self.piece_left = piece;
        self.advance_piece(staged);
        Ok(())
    }

    fn advance_piece(&mut self, bytes: usize) {
        self.piece_left -= bytes;
        let latest = self.unfinished.last_mut().expect("a piece has a message");
        latest.filled += bytes;
        if latest.missing() == 0 {
            let Unfinished { message, fetch, .. } = self.unfinished.pop().expect("it was just seen");
            self.arrive(message, fetch);
        }
    }

    fn next_loan(&mut self, source: Source, missing: usize) -> Result<Fetch, Malformed> {
        if missing == 0 {
            return Err(Malformed("a loan is empty".into()));
        }
        self.loans += 1;
        Ok(Fetch { loan: self.loans - 1, source, missing })
    }

    pub fn begin_loan(&mut self, message: Message, addresses: [u64; SECTIONS]) -> Result<(), Malformed> {
        let fetch = self.next_loan(Source::Process { addresses, claimed: 0 }, message.total())?;
        self.unclaimed_bytes += fetch.missing;
        self.arrive(message, Some(fetch));
        Ok(())
    }

    /// Shows the offers of which something is yet to be started, in order, for as long as `visit` asks for more.
    /// `prepare` first sees each offer and the requests before it, and learns whether all earlier ones are claimed.
    pub fn visit_offers(
        &mut self,
        mut prepare: impl FnMut(&mut Message, bool),
        mut visit: impl FnMut(&mut Message, &mut Offer) -> bool,
    ) {
        let mut are_claimed = true;
        for (message, fetch) in &mut self.arrivals {
            if let Some(Fetch { source: Source::Device(offer), .. }) = fetch {
                if !offer.is_prepared {
                    prepare(message, are_claimed);
                }
                if offer.started < message.size(VALS) && !visit(message, offer) {
                    return;
                }
            } else if are_claimed && message.meta.request && !message.is_claimed() {
                prepare(message, false);
            }
            are_claimed &= !message.meta.request || message.is_claimed();
        }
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
        for (message, fetch) in &mut self.arrivals {
            let Some(Fetch { loan, source: Source::Process { addresses, claimed }, .. }) = fetch else {
                continue;
            };
            let rest = message.total() - *claimed;
            if rest == 0 {
                continue;
            }
            if chunk.shares.is_full() || chunk.len > 0 && chunk.len + rest > room {
                break;
            }
            let len = if rest < CHUNK_BYTES + CHUNK_BYTES / 4 { rest } else { CHUNK_BYTES };
            let span = |(section, offset, into): (usize, usize, _)| Span {
                address: addresses[section].wrapping_add(offset as u64),
                into,
            };
            chunk.spans.extend(message.raw_parts(*claimed..*claimed + len, true).map(span));
            chunk.shares.push((*loan, len));
            chunk.len += len;
            *claimed += len;
        }
        self.unclaimed_bytes -= chunk.len;
        self.chunks_out += usize::from(chunk.len > 0);
        (chunk.len > 0).then_some(chunk)
    }

    /// Returns the numbers of the loans that this chunk completes.
    pub fn return_chunk(&mut self, chunk: &Chunk, is_fetched: bool) -> ArrayVec<u64, MAX_SHARES> {
        self.chunks_out -= 1;
        let shares = chunk.shares.iter().filter(|_| is_fetched);
        shares.filter_map(|&(loan, len)| self.note_fetched(loan, len).then_some(loan)).collect()
    }

    /// Returns whether these bytes were the last of their loan.
    pub fn note_fetched(&mut self, loan: u64, len: usize) -> bool {
        let mut fetches = self.arrivals.iter_mut().map(|(_, fetch)| fetch);
        let slot = fetches.find(|fetch| fetch.as_ref().is_some_and(|fetch| fetch.loan == loan));
        let is_last = |fetch: &mut Fetch| {
            fetch.missing -= len;
            fetch.missing == 0
        };
        slot.and_then(|slot| slot.take_if(is_last)).is_some()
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
        let unfinished = self.unfinished.drain(..).map(|unfinished| unfinished.message);
        Some(unfinished.chain(self.arrivals.drain(..).map(|(message, _)| message)).collect())
    }
}
