//! A link's frames, as sends into the peer's receive buffers. Each takes a credit, so the peer always has a buffer ready.
//!
//! Credit returns with the next send the other way, or by a send of its own once half is owed. That one takes no credit,
//! and no more than two can be on their way, for which there are spare buffers.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned, try_pod_read_unaligned};

use super::staging::{Area, StagedRails};
use crate::base::sync::Mutex;
use crate::transport::rdma::nic::Kind;
use crate::transport::rdma::verbs::Work;
use crate::wire::Malformed;
use crate::wire::control::StagingOffer;

/// What each send begins with.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    content: u16,
    /// The buffers that have been posted again since the previous send.
    credits: u16,
    /// Of what follows.
    len: u32,
}

const HEADER_BYTES: usize = size_of::<Header>();
const FRAMES: u16 = 1;
const ONLY_CREDIT: u16 = 2;
const BLOCK_NOTE: u16 = 3;

/// Asks the peer to copy a part of some values into one of its blocks, or with `len` 0 says that this end has.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct BlockNote {
    /// Counts the blocks that have been asked for in its direction.
    pub block: u64,
    pub exposure: u64,
    pub offset: u64,
    pub len: u64,
}

struct Sending {
    posted: u64,
    credits: u32,
    owed: u32,
    /// They go before any further frames.
    notes: VecDeque<BlockNote>,
    /// How many bytes of frames the first so many sends have had, for the latest counts.
    totals: Box<[u64]>,
}

impl Sending {
    fn total(&mut self, sends: u64) -> &mut u64 {
        &mut self.totals[(sends % self.totals.len() as u64) as usize]
    }

    fn has_slot(&self, staged: &StagedRails) -> bool {
        self.posted - staged.rails.for_frames().done(Kind::Send) < staged.plan.slots.into()
    }

    fn can_send(&self, staged: &StagedRails) -> bool {
        self.credits > 0 && self.has_slot(staged)
    }

    /// Sends what `fill` puts into at most so many bytes, and returns how much that was. There must be a slot.
    fn send(
        &mut self,
        staged: &StagedRails,
        content: u16,
        most: usize,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> usize {
        // SAFETY: sends complete in order, so the next slot in turn is free.
        let slot = unsafe { staged.bytes(Area::SendSlots, self.posted, HEADER_BYTES + most).as_mut() };
        let (header, rest) = slot.split_at_mut(HEADER_BYTES);
        let (len, credits) = (fill(rest), std::mem::take(&mut self.owed) as u16);
        header.copy_from_slice(bytes_of(&Header { content, credits, len: len as u32 }));
        let slice = staged.slice(Area::SendSlots, self.posted, HEADER_BYTES + len);
        // SAFETY: the slot is left alone until its turn comes again, and the queue has room for every slot.
        unsafe { staged.rails.for_frames().post(Kind::Send, Work::Send, slice) };
        let total = *self.total(self.posted) + if content == FRAMES { len as u64 } else { 0 };
        self.credits -= u32::from(content != ONLY_CREDIT);
        self.posted += 1;
        *self.total(self.posted) = total;
        len
    }

    fn send_notes(&mut self, staged: &StagedRails) {
        while self.can_send(staged)
            && let Some(note) = self.notes.pop_front()
        {
            self.send(staged, BLOCK_NOTE, size_of_val(&note), |room| {
                room.copy_from_slice(bytes_of(&note));
                room.len()
            });
        }
    }

    /// Sends what the stream itself has to say.
    fn pump(&mut self, staged: &StagedRails) {
        self.send_notes(staged);
        if self.owed >= staged.plan.credits.div_ceil(2) && self.has_slot(staged) {
            self.send(staged, ONLY_CREDIT, 0, |_| 0);
        }
    }
}

#[derive(Default)]
struct Receiving {
    /// How much of the next buffer's frames has been read.
    consumed: usize,
    total: u64,
}

pub(super) struct Stream {
    sending: Mutex<Sending>,
    /// Locked before `sending`.
    receiving: Mutex<Receiving>,
    /// The buffers that have been read. Changed under that lock.
    finished: AtomicU64,
    /// The frames in one send.
    most_bytes: usize,
}

impl Stream {
    pub fn new(staged: &StagedRails, peer: &StagingOffer) -> Result<Self, Malformed> {
        let (plan, rail) = (staged.plan, staged.rails.for_frames());
        let send_bytes =
            plan.buffer_bytes.min(peer.buffer_bytes.min(rail.agreed(|port| port.max_message_bytes)) as usize);
        if peer.credits == 0 || send_bytes < HEADER_BYTES + size_of::<BlockNote>() {
            return Err(Malformed(format!("{peer:?} leaves no room to send")));
        }
        let (notes, totals) = (
            VecDeque::with_capacity((plan.blocks + peer.blocks.min(64)) as usize),
            vec![0; plan.slots as usize + 1].into(),
        );
        Ok(Self {
            sending: Mutex::new(Sending { posted: 0, credits: peer.credits, owed: 0, notes, totals }),
            receiving: Mutex::default(),
            finished: 0.into(),
            most_bytes: send_bytes - HEADER_BYTES,
        })
    }

    pub fn has_room(&self, staged: &StagedRails) -> bool {
        self.sending.lock().can_send(staged)
    }

    /// Sends copies of as much as there is credit for, and returns how much that was.
    pub fn write(&self, staged: &StagedRails, slices: &[IoSlice<'_>]) -> usize {
        let mut slices = slices.iter().map(|slice| &**slice).filter(|slice| !slice.is_empty());
        let (mut next, mut written) = (slices.next(), 0);
        while next.is_some() {
            // For one send at a time, since the reader needs it to return credit.
            let mut sending = self.sending.lock();
            sending.send_notes(staged);
            if !sending.can_send(staged) {
                break;
            }
            written += sending.send(staged, FRAMES, self.most_bytes, |room| {
                let mut len = 0;
                while let Some(slice) = next.filter(|_| len < room.len()) {
                    let (part, rest) = slice.split_at(slice.len().min(room.len() - len));
                    room[len..len + part.len()].copy_from_slice(part);
                    len += part.len();
                    next = if rest.is_empty() { slices.next() } else { Some(rest) };
                }
                len
            });
        }
        written
    }

    pub fn send_note(&self, staged: &StagedRails, note: BlockNote) {
        let mut sending = self.sending.lock();
        sending.notes.push_back(note);
        sending.pump(staged);
    }

    /// Sends what has waited for a slot.
    pub fn pump(&self, staged: &StagedRails) {
        self.sending.lock().pump(staged);
    }

    pub fn has_input(&self, staged: &StagedRails) -> bool {
        staged.rails.for_frames().done(Kind::Receive) > self.finished.load(Relaxed)
    }

    /// Copies out the frames that have arrived, and gives their buffers back to the device. Notes go to `take_note`.
    pub fn read(
        &self,
        staged: &StagedRails,
        slices: &mut [IoSliceMut<'_>],
        mut take_note: impl FnMut(BlockNote) -> Result<(), Malformed>,
    ) -> Result<usize, Malformed> {
        let (mut receiving, mut slices) =
            (self.receiving.lock(), slices.iter_mut().map(|slice| &mut **slice));
        let (before, first, mut room) = (receiving.total, self.finished.load(Relaxed), slices.next());
        let (mut credits, mut owed) = (0u32, 0);
        for number in first..staged.rails.for_frames().done(Kind::Receive) {
            // SAFETY: the buffer has arrived, and is posted again only below.
            let buffer =
                unsafe { staged.bytes(Area::ReceiveBuffers, number, staged.plan.buffer_bytes).as_ref() };
            let header: Header = pod_read_unaligned(&buffer[..HEADER_BYTES]);
            let malformed =
                || Malformed(format!("a send of kind {} has {} bytes", header.content, header.len));
            let body = buffer[HEADER_BYTES..].get(..header.len as usize).ok_or_else(malformed)?;
            match header.content {
                FRAMES => {
                    while let Some(into) = room.as_mut().filter(|_| receiving.consumed < body.len()) {
                        let rest = &body[receiving.consumed..];
                        let part = into.split_off_mut(..rest.len().min(into.len())).expect("it is no longer");
                        part.copy_from_slice(&rest[..part.len()]);
                        receiving.consumed += part.len();
                        receiving.total += part.len() as u64;
                        if into.is_empty() {
                            room = slices.next();
                        }
                    }
                    if receiving.consumed < body.len() {
                        break;
                    }
                    receiving.consumed = 0;
                }
                BLOCK_NOTE => take_note(try_pod_read_unaligned(body).map_err(|_| malformed())?)?,
                ONLY_CREDIT => {}
                _ => return Err(malformed()),
            }
            // SAFETY: it has been read, and buffers arrive in turn.
            unsafe { staged.post_receive(number) };
            self.finished.store(number + 1, Relaxed);
            (credits, owed) =
                (credits + u32::from(header.credits), owed + u32::from(header.content != ONLY_CREDIT));
        }
        if credits + owed > 0 {
            let mut sending = self.sending.lock();
            (sending.credits, sending.owed) = (sending.credits.saturating_add(credits), sending.owed + owed);
            sending.pump(staged);
        }
        Ok((receiving.total - before) as usize)
    }

    /// The bytes of frames that have been read.
    pub fn received(&self) -> u64 {
        self.receiving.lock().total
    }

    /// The bytes of frames that are known to have arrived, and those that have been sent.
    pub fn confirmed_and_sent(&self, staged: &StagedRails) -> (u64, u64) {
        let mut sending = self.sending.lock();
        let (done, posted) = (staged.rails.for_frames().done(Kind::Send), sending.posted);
        (*sending.total(done), *sending.total(posted))
    }
}
