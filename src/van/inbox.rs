//! Turns a link's bytes into messages.

use std::io::{self, IoSliceMut};
use std::ops::Range;

use arrayvec::ArrayVec;

use super::arrivals::{Arrivals, Fetch, is_in_line};
use super::batch::MAX_UNFINISHED;
use crate::message::{Message, NodeMemory, SMALL_BYTES};
use crate::transport::End;
use crate::transport::pipe::Pipe;
use crate::wire::Malformed;
use crate::wire::frame::{Envelope, Frame, KEYS, SECTIONS, VALS, Way};

const STAGING_BYTES: usize = 64 << 10;
/// After a piece this long, another is likely, and only its header should pass through the staging buffer.
const LARGE_PIECE_BYTES: usize = 16 << 10;
/// The same for a socket, where the further read costs as much as copying this.
const LARGE_PIECE_BYTES_OF_SOCKET: usize = 40 << 10;
const HEADER_READ_BYTES: usize = 512;

/// Which sections of a message its pieces bring.
enum Coming {
    All,
    /// The values come by another way.
    AllButValues(Fetch),
    /// Those of this loan, which has been declined.
    Values(u64),
}

/// A message of which more is to come.
struct Unfinished {
    message: Message,
    coming: Coming,
    /// Of the concatenated sections, from which `AllButValues` leaves the values out.
    missing: Range<usize>,
}

impl Unfinished {
    fn has_vals(&self) -> bool {
        !matches!(self.coming, Coming::AllButValues(_))
    }

    /// The memory for as many of the next `len` bytes as have some, and how many that is.
    fn next_parts(&mut self, len: usize) -> Result<(usize, impl Iterator<Item = &mut [u8]>), End> {
        let (mut range, has_vals) = (self.missing.start..self.missing.start + len, self.has_vals());
        if has_vals {
            range = self.message.make_room(range)?.expect("pieces fill one window at a time");
        }
        Ok((range.len(), self.message.parts_mut(range, has_vals)))
    }
}

pub(super) struct Inbox {
    staging: Box<[u8]>,
    staged: Range<usize>,
    latest_piece_bytes: usize,
    unfinished: ArrayVec<Unfinished, MAX_UNFINISHED>,
    /// What is left of the current piece, which belongs to the last of `unfinished`.
    piece_left: usize,
    pub arrivals: Arrivals,
}

impl Inbox {
    pub fn new(queue_capacity: usize) -> Self {
        Self {
            staging: vec![0; STAGING_BYTES].into(),
            staged: 0..0,
            latest_piece_bytes: 0,
            unfinished: ArrayVec::new(),
            piece_left: 0,
            arrivals: Arrivals::new(queue_capacity),
        }
    }

    /// Reads once, into the current piece and then the staging buffer. Returns the bytes read, and whether
    /// there may be more. Call it only when `next_frame` has found nothing.
    pub fn read(&mut self, pipe: &dyn Pipe) -> io::Result<(usize, bool)> {
        self.staging.copy_within(self.staged.clone(), 0);
        self.staged = 0..self.staged.len();
        let large = if pipe.in_memory().is_some() { LARGE_PIECE_BYTES } else { LARGE_PIECE_BYTES_OF_SOCKET };
        let read_ahead = if self.latest_piece_bytes >= large { HEADER_READ_BYTES } else { STAGING_BYTES };
        let (mut slices, mut room) = (ArrayVec::<_, { SECTIONS + 1 }>::new(), 0);
        if let Some(latest) = self.unfinished.last_mut() {
            let (len, parts) = latest.next_parts(self.piece_left).map_err(io::Error::other)?;
            room = len;
            slices.extend(parts.map(IoSliceMut::new));
        }
        let ahead = if room < self.piece_left { 0 } else { read_ahead.min(STAGING_BYTES - self.staged.end) };
        slices.push(IoSliceMut::new(&mut self.staging[self.staged.end..][..ahead]));
        let read = pipe.read(&mut slices)?;
        drop(slices);

        let in_piece = read.min(room);
        self.staged.end += read - in_piece;
        if in_piece > 0 {
            self.advance_piece(in_piece).map_err(io::Error::other)?;
        }
        Ok((read, read == room + ahead))
    }

    /// Reads once, and forgets it.
    pub fn discard(&mut self, pipe: &dyn Pipe) -> io::Result<usize> {
        pipe.read(&mut [IoSliceMut::new(&mut self.staging)])
    }

    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame>, Malformed> {
        // While a piece lacks bytes, none are staged.
        let Some((frame, len)) = Frame::decode(&self.staging[self.staged.clone()])? else { return Ok(None) };
        self.staged.start += len;
        Ok(Some(frame))
    }

    /// The bytes of a small message that begins here, if all have come and nothing is before it. It then needs no
    /// place in any queue.
    #[inline]
    pub fn take_small(&mut self, envelope: &Envelope, piece: u32) -> Option<&[u8]> {
        let (start, len) = (self.staged.start, piece as usize);
        let is_whole = len <= SMALL_BYTES.min(self.staged.len()) && envelope.total() == len as u64;
        (is_whole && self.unfinished.is_empty() && self.arrivals.is_empty()).then(|| {
            (self.staged.start, self.latest_piece_bytes) = (start + len, len);
            &self.staging[start..start + len]
        })
    }

    /// Gives a message that is about to begin its first key, if that has come, and all before it are in line for
    /// buffers. Returns whether it has.
    pub fn foresee_key(&self, message: &mut Message, piece: u32) -> bool {
        let key = self.staging[self.staged.clone()].first_chunk::<8>().filter(|_| piece >= 8);
        let are_in_line =
            self.arrivals.are_in_line() && self.unfinished.iter().all(|own| is_in_line(&own.message));
        let both = key.filter(|_| are_in_line).zip(message.section_mut(KEYS).first_chunk_mut());
        both.map(|(key, into)| *into = *key).is_some()
    }

    pub fn begin_message(&mut self, message: Message, piece: u32) -> Result<(), End> {
        self.begin(Unfinished { missing: 0..message.total(), message, coming: Coming::All }, piece)
    }

    pub fn begin_offer(&mut self, message: Message, piece: u32, way: Way) -> Result<(), End> {
        let coming = Coming::AllButValues(self.arrivals.next_offer(&message, way)?);
        self.begin(Unfinished { missing: 0..message.total() - message.size(VALS), message, coming }, piece)
    }

    pub fn begin_values(&mut self, memory: &NodeMemory, loan: u64, piece: u32) -> Result<(), End> {
        let (mut message, missing) = self.arrivals.take_declined(loan)?;
        message.provide(memory).map_err(End::refusal)?;
        self.begin(Unfinished { message, coming: Coming::Values(loan), missing }, piece)
    }

    fn begin(&mut self, message: Unfinished, piece: u32) -> Result<(), End> {
        // A whole small message needs no place among the unfinished ones, but its sender counts one.
        let refused = self.unfinished.try_push(message);
        refused.map_err(|_| Malformed(format!("more than {MAX_UNFINISHED} messages are unfinished")))?;
        self.begin_piece(piece)
    }

    pub fn begin_piece(&mut self, piece: u32) -> Result<(), End> {
        let piece = piece as usize;
        if self.unfinished.last().is_none_or(|latest| piece > latest.missing.len()) {
            Err(Malformed(format!("a piece of {piece} bytes fits no message")))?;
        }
        (self.piece_left, self.latest_piece_bytes) = (piece, piece);
        loop {
            let mut bytes = &self.staging[self.staged.clone()];
            let latest = self.unfinished.last_mut().expect("a piece has a message");
            let (len, parts) = latest.next_parts(self.piece_left.min(bytes.len()))?;
            for part in parts {
                part.copy_from_slice(bytes.split_off(..part.len()).expect("that much is staged"));
            }
            self.staged.start += len;
            self.advance_piece(len)?;
            if self.piece_left == 0 || self.staged.is_empty() {
                return Ok(());
            }
        }
    }

    fn advance_piece(&mut self, bytes: usize) -> Result<(), End> {
        self.piece_left -= bytes;
        let latest = self.unfinished.last_mut().expect("a piece has a message");
        let filled = latest.missing.start..latest.missing.start + bytes;
        latest.missing.start = filled.end;
        if latest.has_vals() {
            latest.message.note_filled(filled)?;
        }
        if latest.missing.is_empty() {
            let Unfinished { message, coming, .. } = self.unfinished.pop().expect("it was just seen");
            match coming {
                Coming::All => self.arrivals.add(message, None),
                Coming::AllButValues(fetch) => self.arrivals.add(message, Some(fetch)),
                Coming::Values(loan) => self.arrivals.put_back(loan, message),
            }
        }
        Ok(())
    }

    /// Frees the buffers of an inbox that is empty and never read again.
    pub fn release(&mut self) {
        (self.staging, self.staged, self.arrivals) = (Box::default(), 0..0, Arrivals::new(0));
    }

    /// Gives up every undelivered message, unless a thread is still fetching into one.
    pub fn abandon(&mut self) -> Option<Vec<Message>> {
        let arrived = self.arrivals.abandon()?;
        self.piece_left = 0;
        Some(self.unfinished.drain(..).map(|unfinished| unfinished.message).chain(arrived).collect())
    }
}
