//! What a resumable link has written and the peer has not yet confirmed, so that a new connection can go on where a broken
//! one stopped. Frames are copied. A large message stays where it is, and is let go of with its acknowledgement.

use std::collections::VecDeque;

use super::batch::{Batch, FRAME_BYTES, Fragment, Fragments, MAX_FRAGMENTS};
use crate::base::error::Result;
use crate::wire::frame::{ACKNOWLEDGEMENT_BYTES, Frame};

/// The frames that may be unconfirmed, for each message that a link's queues have room for.
const FRAME_BYTES_PER_SLOT: usize = 1 << 10;
/// A program's memory is not kept waiting for an acknowledgement beyond this.
const ASK_FROM_BYTES: u64 = 16 << 20;

/// Positions count the bytes of the link from its beginning.
pub(crate) struct RetransmitBuffer {
    /// The bytes from `start` to `end`, except those of the fragments.
    frames: VecDeque<u8>,
    /// Each with its position.
    fragments: VecDeque<(u64, Fragment)>,
    slots: usize,
    start: u64,
    end: u64,
    confirmed: u64,
    /// Only acknowledgements have been written since. They need none themselves.
    payload_end: u64,
    /// Where the latest request for an acknowledgement was made.
    asked: u64,
    is_urged: bool,
    /// The end of the latest values from a GPU. That memory is scarce, and a push may be waiting for it.
    gpu_end: u64,
    owes_acknowledgement: bool,
}

impl RetransmitBuffer {
    pub fn new(slots: usize) -> Self {
        Self {
            // A batch may begin just below each limit.
            frames: VecDeque::with_capacity(slots * FRAME_BYTES_PER_SLOT + 2 * FRAME_BYTES),
            fragments: VecDeque::with_capacity(slots + MAX_FRAGMENTS),
            slots,
            start: 0,
            end: 0,
            confirmed: 0,
            payload_end: 0,
            asked: 0,
            is_urged: false,
            gpu_end: 0,
            owes_acknowledgement: false,
        }
    }

    fn fills(&self, slots: usize) -> bool {
        self.frames.len() >= slots * FRAME_BYTES_PER_SLOT || self.fragments.len() >= slots
    }

    /// While it is, only acknowledgements are written. So it never grows, and two full ends still free each other.
    pub fn is_full(&self) -> bool {
        self.fills(self.slots)
    }

    pub fn awaits_acknowledgement(&self) -> bool {
        self.confirmed < self.payload_end
    }

    /// Makes the next write ask for an acknowledgement, although there is room.
    pub fn urge(&mut self) {
        self.is_urged = self.awaits_acknowledgement();
    }

    fn should_ask(&self) -> bool {
        self.awaits_acknowledgement()
            && self.asked <= self.confirmed
            && (self.is_urged
                || self.confirmed < self.gpu_end
                || self.fills(self.slots / 2)
                || self.end - self.start >= ASK_FROM_BYTES)
    }

    /// Whether an acknowledgement is worth a write of its own. Otherwise they travel with other frames.
    pub fn is_acknowledgement_due(&self) -> bool {
        self.owes_acknowledgement || self.should_ask()
    }

    /// The frame that starts the next batch.
    pub fn acknowledgement(&mut self, received: u64) -> Frame {
        let asks = self.should_ask();
        if asks {
            (self.asked, self.is_urged) = (self.end, false);
        }
        self.owes_acknowledgement = false;
        Frame::Acknowledgement { received, asks }
    }

    /// Keeps a batch that has been written.
    pub fn record(&mut self, frames: &[u8], fragments: impl Iterator<Item = Fragment>) {
        for fragment in fragments {
            let position = self.end + fragment.after as u64;
            self.end += fragment.range.len() as u64;
            if fragment.finishes_gpu_values() {
                self.gpu_end = position + fragment.range.len() as u64;
            }
            self.fragments.push_back((position, fragment));
        }
        self.frames.extend(frames);
        self.end += frames.len() as u64;
        if frames.len() > ACKNOWLEDGEMENT_BYTES {
            self.payload_end = self.end;
        }
        // The acknowledgement may have overtaken the thread that wrote.
        self.drop_frames();
    }

    pub fn confirm(&mut self, received: u64, asks: bool) {
        self.confirmed = self.confirmed.max(received);
        self.owes_acknowledgement |= asks;
        self.drop_frames();
    }

    /// Forgets the confirmed frames before the first fragment.
    fn drop_frames(&mut self) {
        let until = self.confirmed.min(self.fragments.front().map_or(self.end, |&(position, _)| position));
        self.frames.drain(..until.saturating_sub(self.start) as usize);
        self.start = self.start.max(until);
        if self.frames.is_empty() {
            // Clearing an empty queue rewinds it to its first bytes, which are in the processor's cache.
            self.frames.clear();
        }
    }

    pub fn has_spent(&self) -> bool {
        self.fragments
            .front()
            .is_some_and(|(position, fragment)| position + fragment.range.len() as u64 <= self.confirmed)
    }

    /// Hands over confirmed fragments, as many as fit.
    pub fn take_spent(&mut self, spent: &mut Fragments) {
        while self.has_spent() && !spent.is_full() {
            let (position, fragment) = self.fragments.pop_front().expect("it was just seen");
            self.start = position + fragment.range.len() as u64;
            spent.push(fragment);
            self.drop_frames();
        }
    }

    /// Has the batch go on from what the peer has received. Returns false if it cannot have received that much.
    pub fn rewind(&mut self, received: u64, batch: &mut Batch) -> Result<bool> {
        Ok(received >= self.confirmed
            && batch.rewind(self.copy_from(received, batch)?, received.saturating_sub(self.end)))
    }

    /// Reads nothing before `from`: the program may have reused what the peer is known to have.
    fn copy_from(&self, from: u64, batch: &Batch) -> Result<Vec<u8>> {
        let (mut copy, mut at, mut framed) = (Vec::new(), self.start, 0);
        let known = |at: &mut u64, len: usize| {
            let known = from.saturating_sub(*at).min(len as u64) as usize;
            *at += len as u64;
            known
        };
        let mut copy_frames = |copy: &mut Vec<u8>, known: usize, len: usize| {
            copy.extend(self.frames.range(framed + known..framed + len));
            framed += len;
        };
        for (index, (position, fragment)) in self.fragments.iter().enumerate() {
            let len = (position - at) as usize;
            copy_frames(&mut copy, known(&mut at, len), len);
            let later = self.fragments.range(index..).find_map(|(_, later)| later.message_of(fragment));
            for part in
                fragment.parts(later.or(batch.message_of(fragment)).expect("a fragment has a message"))
            {
                let (lost, start) = (part.part(known(&mut at, part.len())..part.len()), copy.len());
                copy.resize(start + lost.len(), 0);
                crate::gpu::read(lost, &mut copy[start..])?;
            }
        }
        let len = (self.end - at) as usize;
        copy_frames(&mut copy, known(&mut at, len), len);
        Ok(copy)
    }
}
