//! Turns a link's bytes into messages.

use std::io::{self, IoSliceMut};
use std::ops::Range;

use arrayvec::ArrayVec;

use super::arrivals::{Arrivals, is_in_line};
use super::rendezvous::Fetch;
use crate::base::sys::copy_bytes;
use crate::message::{Message, NodeMemory};
use crate::transport::{Admission, End, Transport};
use crate::van::send::MAX_UNFINISHED;
use crate::wire::Malformed;
use crate::wire::frame::{Descriptor, Frame, KEYS, SECTIONS, VALS};

const READ_BUFFER_BYTES: usize = 64 << 10;
/// After a fragment this long, another is likely, and only its header should pass through the read buffer.
const LARGE_FRAGMENT_BYTES: usize = 16 << 10;
/// What counts as a large fragment on a socket, where the further read costs as much as copying this.
const LARGE_FRAGMENT_BYTES_OF_SOCKET: usize = 40 << 10;
const HEADER_READ_BYTES: usize = 512;
/// Small messages are taken this much at a time, so that they are still in the nearest cache when they are handled. Two
/// of the largest fit.
const PEEK_BYTES: usize = 10 << 10;
/// An output of this size has left a core's own cache by the time that its pull has finished.
const COLD_OUTPUT_BYTES: usize = 512 << 10;

/// Which sections of a message its fragments bring.
enum Coming {
    All,
    /// Those that this fetch does not bring: all but the values, or none.
    Inline(Fetch),
    /// Those of the rendezvous with this number, which has been refused.
    Resent(u64),
}

/// A message of which more is to come.
struct Unfinished {
    message: Message,
    coming: Coming,
    /// Of the concatenated sections, from which `Inline` leaves the values out.
    missing: Range<usize>,
}

impl Unfinished {
    fn has_vals(&self) -> bool {
        !matches!(self.coming, Coming::Inline(_))
    }

    fn is_cold(&self) -> bool {
        self.message.is_in_host_output() && self.message.size(VALS) >= COLD_OUTPUT_BYTES
    }

    /// The memory for as many of the next `len` bytes as have some, and how many that is.
    fn next_parts(&mut self, len: usize) -> Result<(usize, impl Iterator<Item = &mut [u8]>), End> {
        let (mut range, has_vals) = (self.missing.start..self.missing.start + len, self.has_vals());
        if has_vals {
            range = self.message.make_room(range)?.expect("fragments fill one window at a time");
        }
        Ok((range.len(), self.message.parts_mut(range, has_vals)))
    }
}

pub(crate) struct Inbox {
    buffer: Box<[u8]>,
    buffered: Range<usize>,
    latest_fragment_bytes: usize,
    unfinished: ArrayVec<Unfinished, MAX_UNFINISHED>,
    /// What is left of the current fragment, which belongs to the last of `unfinished`.
    fragment_left: usize,
    next_rendezvous: u64,
    pub arrivals: Arrivals,
}

impl Inbox {
    pub fn new(queue_capacity: usize) -> Self {
        Self {
            buffer: vec![0; READ_BUFFER_BYTES].into(),
            buffered: 0..0,
            latest_fragment_bytes: 0,
            unfinished: ArrayVec::new(),
            fragment_left: 0,
            next_rendezvous: 0,
            arrivals: Arrivals::new(queue_capacity),
        }
    }

    /// Reads once, into the current fragment and then the read buffer. Returns the bytes read, and whether
    /// there may be more. Call it only when `next_frame` has found nothing.
    #[inline(always)]
    pub fn read(&mut self, transport: &dyn Transport) -> io::Result<(usize, bool)> {
        if !self.buffered.is_empty() || !self.unfinished.is_empty() || self.latest_fragment_bytes > 0 {
            return self.read_amid_fragments(transport);
        }
        self.buffered = 0..0;
        self.buffered.end = transport.read(&mut [IoSliceMut::new(&mut self.buffer)])?;
        Ok((self.buffered.end, self.buffered.end == READ_BUFFER_BYTES))
    }

    /// Buffers a copy of the transport's first bytes, if it has nothing else. Returns whether there are any. `end_peek` must
    /// follow before anything but `offer_small`.
    #[inline(always)]
    pub fn begin_peek(&mut self, transport: &dyn Transport) -> bool {
        // After a fragment, another is likely, and the copy would be in vain.
        if !self.is_drained() || !self.unfinished.is_empty() || self.latest_fragment_bytes > 0 {
            return false;
        }
        self.buffered = 0..transport.peek(&mut self.buffer[..PEEK_BYTES]);
        !self.buffered.is_empty()
    }

    /// Takes from the transport what has been used of that copy, and returns how much that is.
    #[inline(always)]
    pub fn end_peek(&mut self, transport: &dyn Transport) -> usize {
        let used = std::mem::take(&mut self.buffered).start;
        transport.skip(used);
        used
    }

    #[inline(never)]
    fn read_amid_fragments(&mut self, transport: &dyn Transport) -> io::Result<(usize, bool)> {
        if !self.buffered.is_empty() {
            self.buffer.copy_within(self.buffered.clone(), 0);
        }
        self.buffered = 0..self.buffered.len();
        let large = if transport.capabilities().is_polled {
            LARGE_FRAGMENT_BYTES
        } else {
            LARGE_FRAGMENT_BYTES_OF_SOCKET
        };
        let read_ahead =
            if self.latest_fragment_bytes >= large { HEADER_READ_BYTES } else { READ_BUFFER_BYTES };
        let is_cold = self.unfinished.last().is_some_and(Unfinished::is_cold);
        let (mut slices, mut room) = (ArrayVec::<_, { SECTIONS + 1 }>::new(), 0);
        if let Some(latest) = self.unfinished.last_mut() {
            let (len, parts) = latest.next_parts(self.fragment_left).map_err(io::Error::other)?;
            room = len;
            slices.extend(parts.map(IoSliceMut::new));
        }
        let ahead =
            if room < self.fragment_left { 0 } else { read_ahead.min(READ_BUFFER_BYTES - self.buffered.end) };
        slices.push(IoSliceMut::new(&mut self.buffer[self.buffered.end..][..ahead]));
        let read = if is_cold { transport.read_cold(&mut slices) } else { transport.read(&mut slices) }?;
        drop(slices);

        let in_fragment = read.min(room);
        self.buffered.end += read - in_fragment;
        if in_fragment > 0 {
            self.advance_fragment(in_fragment).map_err(io::Error::other)?;
        }
        Ok((read, read == room + ahead))
    }

    /// Reads once, and forgets it.
    pub fn discard(&mut self, transport: &dyn Transport) -> io::Result<usize> {
        transport.read(&mut [IoSliceMut::new(&mut self.buffer)])
    }

    /// Whether it has neither bytes to decode nor messages to deliver.
    #[inline(always)]
    pub fn is_drained(&self) -> bool {
        self.buffered.is_empty() && self.arrivals.is_empty()
    }

    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame>, Malformed> {
        // While a fragment lacks bytes, none are buffered.
        let Some((frame, len)) = Frame::decode(&self.buffer[self.buffered.clone()])? else { return Ok(None) };
        self.buffered.start += len;
        Ok(Some(frame))
    }

    /// Shows `take` what has been read, if small messages there would overtake nothing. It returns how much is left.
    #[inline(always)]
    pub fn offer_small(&mut self, take: impl FnOnce(&[u8]) -> usize) -> bool {
        if self.buffered.is_empty() || !self.unfinished.is_empty() || !self.arrivals.is_empty() {
            return false;
        }
        let taken = self.buffered.len() - take(&self.buffer[self.buffered.clone()]);
        if taken > 0 {
            (self.buffered.start, self.latest_fragment_bytes) = (self.buffered.start + taken, 0);
        }
        taken > 0
    }

    /// Gives a message that is about to begin its first key, if that has come, and all before it are in line for
    /// buffers. Returns whether it has.
    pub fn foresee_key(&self, message: &mut Message, fragment: u32) -> bool {
        let key = self.buffer[self.buffered.clone()].first_chunk::<8>().filter(|_| fragment >= 8);
        let are_in_line =
            self.arrivals.are_in_line() && self.unfinished.iter().all(|own| is_in_line(&own.message));
        let (true, Some(key), Some(into)) = (are_in_line, key, message.section_mut(KEYS).first_chunk_mut())
        else {
            return false;
        };
        *into = *key;
        true
    }

    pub fn begin_message(&mut self, message: Message, fragment: u32) -> Result<(), End> {
        self.begin(Unfinished { missing: 0..message.total(), message, coming: Coming::All }, fragment)
    }

    pub fn begin_rendezvous(
        &mut self,
        memory: &NodeMemory,
        mut message: Message,
        descriptor: Descriptor,
        admission: Admission,
        fragment: u32,
    ) -> Result<(), End> {
        let fetch = Fetch::new(memory, self.next_rendezvous, &mut message, descriptor, admission)?;
        self.next_rendezvous += 1;
        let missing = 0..message.total() - fetch.range.len();
        self.begin(Unfinished { message, coming: Coming::Inline(fetch), missing }, fragment)
    }

    pub fn begin_resend(&mut self, memory: &NodeMemory, number: u64, fragment: u32) -> Result<(), End> {
        let (mut message, missing) = self.arrivals.take_refused(number)?;
        message.provide(memory).map_err(End::refusal)?;
        self.begin(Unfinished { message, coming: Coming::Resent(number), missing }, fragment)
    }

    fn begin(&mut self, message: Unfinished, fragment: u32) -> Result<(), End> {
        // A whole small message needs no place among the unfinished ones, but its sender counts one.
        let refused = self.unfinished.try_push(message);
        refused.map_err(|_| Malformed(format!("more than {MAX_UNFINISHED} messages are unfinished")))?;
        self.begin_fragment(fragment)
    }

    pub fn begin_fragment(&mut self, fragment: u32) -> Result<(), End> {
        let fragment = fragment as usize;
        if self.unfinished.last().is_none_or(|latest| fragment > latest.missing.len()) {
            Err(Malformed(format!("a fragment of {fragment} bytes fits no message")))?;
        }
        (self.fragment_left, self.latest_fragment_bytes) = (fragment, fragment);
        loop {
            let mut bytes = &self.buffer[self.buffered.clone()];
            let latest = self.unfinished.last_mut().expect("a fragment has a message");
            let (len, parts) = latest.next_parts(self.fragment_left.min(bytes.len()))?;
            for part in parts {
                copy_bytes(bytes.split_off(..part.len()).expect("that much is buffered"), part);
            }
            self.buffered.start += len;
            self.advance_fragment(len)?;
            if self.fragment_left == 0 || self.buffered.is_empty() {
                return Ok(());
            }
        }
    }

    fn advance_fragment(&mut self, bytes: usize) -> Result<(), End> {
        self.fragment_left -= bytes;
        let latest = self.unfinished.last_mut().expect("a fragment has a message");
        let filled = latest.missing.start..latest.missing.start + bytes;
        latest.missing.start = filled.end;
        if latest.has_vals() {
            latest.message.note_filled(filled)?;
        }
        if latest.missing.is_empty() {
            let Unfinished { message, coming, .. } = self.unfinished.pop().expect("it was just seen");
            match coming {
                Coming::All => self.arrivals.add(message, None),
                Coming::Inline(fetch) => self.arrivals.add(message, Some(fetch)),
                Coming::Resent(number) => self.arrivals.put_back(number, message),
            }
        }
        Ok(())
    }

    /// Frees the buffers of an inbox that is empty and never read again.
    pub fn release(&mut self) {
        (self.buffer, self.buffered, self.arrivals) = (Box::default(), 0..0, Arrivals::new(0));
    }

    /// Gives up every undelivered message, unless a thread is still fetching into one.
    pub fn abandon(&mut self) -> Option<Vec<Message>> {
        let arrived = self.arrivals.abandon()?;
        self.fragment_left = 0;
        Some(self.unfinished.drain(..).map(|unfinished| unfinished.message).chain(arrived).collect())
    }
}
