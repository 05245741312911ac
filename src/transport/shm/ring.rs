//! Two rings of bytes in a shared segment, one each way. Nothing that the peer writes there is trusted.

use std::io::{self, IoSlice, IoSliceMut};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use super::copy::copy;
use super::cursors::Cursor;
use crate::base::sys::{CachePadded, prefetch};
use crate::memory::Segment;
use crate::wire::frame::SmallFrame;

const HEADER_BYTES: usize = 4096;
/// Progress is published this often, so that both sides copy at once.
const STEP_BYTES: usize = 64 << 10;

#[repr(C)]
struct Header {
    written: Cursor,
    read: Cursor,
    withdrawn: AtomicU64,
}

static_assertions::const_assert!(2 * size_of::<Header>() <= HEADER_BYTES);

/// One side's view of both rings.
pub(super) struct Rings {
    segment: Segment,
    capacity: usize,
    /// The ring that this side writes: 0 or 1.
    outgoing: usize,
    /// Private copies of this side's totals.
    written: CachePadded<AtomicU64>,
    read: CachePadded<AtomicU64>,
    /// What the peer was last seen to have read. Looking again takes a cache line from its core.
    seen_read: AtomicU64,
}

impl Rings {
    pub fn segment_bytes(capacity: usize) -> usize {
        HEADER_BYTES + 2 * capacity
    }

    pub fn new(segment: Segment, is_creator: bool) -> Self {
        let capacity = (segment.as_raw().len() - HEADER_BYTES) / 2;
        assert!(capacity.is_power_of_two());
        Self {
            segment,
            capacity,
            outgoing: is_creator.into(),
            written: Default::default(),
            read: Default::default(),
            seen_read: 0.into(),
        }
    }

    pub fn release(&self) {
        self.segment.detach();
    }

    fn header(&self, ring: usize) -> &Header {
        // SAFETY: the segment is page-aligned and starts with two headers, which consist of atomics.
        unsafe { self.segment.as_raw().cast::<Header>().add(ring).as_ref() }
    }

    fn sending(&self) -> &Header {
        self.header(self.outgoing)
    }

    fn receiving(&self) -> &Header {
        self.header(1 - self.outgoing)
    }

    /// Where the byte with this running number lies, and how many follow before the ring wraps.
    fn at(&self, ring: usize, total: u64) -> (NonNull<u8>, usize) {
        let offset = total as usize & (self.capacity - 1);
        // SAFETY: both rings lie inside the segment.
        let start =
            unsafe { self.segment.as_raw().cast::<u8>().add(HEADER_BYTES + ring * self.capacity + offset) };
        (start, self.capacity - offset)
    }

    #[inline]
    fn distance(&self, ahead: u64, behind: u64) -> io::Result<usize> {
        let distance = ahead.wrapping_sub(behind) as usize;
        if distance > self.capacity {
            return Err(io::Error::other("the shared ring is corrupt"));
        }
        Ok(distance)
    }

    /// Only the writer may ask. It may be less than there is, if it is enough for a step.
    #[inline]
    fn room(&self) -> io::Result<usize> {
        let room_behind = |read| Ok(self.capacity - self.distance(self.written.load(Relaxed), read)?);
        if let room @ Ok(STEP_BYTES..) = room_behind(self.seen_read.load(Relaxed)) {
            return room;
        }
        room_behind(self.look_at_reader())
    }

    fn look_at_reader(&self) -> u64 {
        let read = self.sending().read.total();
        self.seen_read.store(read, Relaxed);
        read
    }

    fn room_or_doorbell(&self) -> io::Result<usize> {
        if !self.has_room() {
            self.sending().read.ask_for_doorbell();
        }
        self.room()
    }

    /// Any thread may ask, so the totals may be from different moments, and no distance is an error here.
    pub fn has_room(&self) -> bool {
        let written = self.written.load(Relaxed);
        let is_full_behind = |read| written.wrapping_sub(read) == self.capacity as u64;
        !is_full_behind(self.seen_read.load(Relaxed)) || !is_full_behind(self.sending().read.total())
    }

    pub fn has_input(&self) -> bool {
        let read = self.read.load(Relaxed);
        // The bytes then come from the peer's core together with its cursor, and not after it.
        prefetch(self.at(1 - self.outgoing, read).0.as_ptr());
        self.receiving().written.total() != read
    }

    /// Asks for a doorbell when there is input, and when a full ring has room. The writer has asked for the second
    /// already, but the peer may have spent that on room which was in use by then.
    pub fn ask_for_doorbells(&self) {
        self.receiving().written.ask_for_doorbell();
        if !self.has_room() {
            self.sending().read.ask_for_doorbell();
        }
    }

    /// Writes what fits. If the ring is left full, the peer rings once there is room again.
    pub fn write(&self, slices: &[IoSlice<'_>], ring_doorbell: impl Fn()) -> io::Result<usize> {
        let first = self.written.load(Relaxed);
        let (mut total, mut room) = (first, 0);
        let publish = |total| {
            if self.written.load(Relaxed) != total {
                self.written.store(total, Relaxed);
                if self.sending().written.advance(total) {
                    ring_doorbell();
                }
            }
        };
        'slices: for slice in slices {
            let mut rest = &**slice;
            while !rest.is_empty() {
                if room == 0 {
                    publish(total);
                    room = self.room_or_doorbell()?.min(STEP_BYTES);
                    if room == 0 {
                        break 'slices;
                    }
                }
                let (start, contiguous) = self.at(self.outgoing, total);
                let len = rest.len().min(room).min(contiguous);
                // SAFETY: the bytes lie in the ring, to which no reference exists.
                unsafe { copy(rest.as_ptr(), start.as_ptr(), len) };
                (rest, room, total) = (&rest[len..], room - len, total + len as u64);
            }
        }
        publish(total);
        if room == 0 {
            self.room_or_doorbell()?;
        }
        Ok((total - first) as usize)
    }

    /// Writes a frame if there is room for it before the ring wraps, and then returns whether the peer needs its doorbell.
    #[inline(always)]
    pub fn write_small(&self, frame: &SmallFrame<'_>) -> Option<bool> {
        let (first, len) = (self.written.load(Relaxed), frame.len());
        let ((mut next, contiguous), total) = (self.at(self.outgoing, first), first + len as u64);
        // A ring that is corrupt or left full is for `write` to deal with.
        let leaves_room =
            |read: u64| first.wrapping_sub(read).saturating_add(len as u64) < self.capacity as u64;
        if len > contiguous
            || !leaves_room(self.seen_read.load(Relaxed)) && !leaves_room(self.look_at_reader())
        {
            return None;
        }
        // SAFETY: the parts add up to `len` bytes, and those lie in the ring, to which no reference exists.
        frame.encode(|part| unsafe {
            next.as_ptr().copy_from_nonoverlapping(part.as_ptr(), part.len());
            next = next.add(part.len());
        });
        self.written.store(total, Relaxed);
        Some(self.sending().written.advance(total))
    }

    /// Reads what has arrived.
    #[inline(always)]
    pub fn read(&self, slices: &mut [IoSliceMut<'_>], ring_doorbell: impl Fn()) -> io::Result<usize> {
        let first = self.read.load(Relaxed);
        let mut total = first;
        let mut available = self.distance(self.receiving().written.total(), first)?;
        // The peer acquires our cursor before it replies, in a process that ThreadSanitizer does not see. This load
        // shows it that a request was read from its buffer before the reply overwrites that.
        #[cfg(thread_sanitizer)]
        self.sending().written.total();
        let publish = |total| {
            self.read.store(total, Relaxed);
            if self.receiving().read.advance(total) {
                ring_doorbell();
            }
        };
        for slice in slices {
            let mut rest = &mut **slice;
            while !rest.is_empty() && available > 0 {
                let (start, contiguous) = self.at(1 - self.outgoing, total);
                let len = rest.len().min(available).min(contiguous).min(STEP_BYTES);
                // SAFETY: the bytes lie in the ring. If the peer changes them, only the copy is wrong.
                unsafe { copy(start.as_ptr(), rest.as_mut_ptr(), len) };
                (rest, available, total) = (&mut rest[len..], available - len, total + len as u64);
                if (total - self.read.load(Relaxed)) as usize >= STEP_BYTES {
                    publish(total);
                }
            }
        }
        if total != self.read.load(Relaxed) {
            publish(total);
        }
        Ok((total - first) as usize)
    }

    /// Tells the peer that this side's memory may change from now on.
    pub fn withdraw(&self) {
        self.sending().withdrawn.store(1, Relaxed);
        // With the fence below: a peer that has read a later change also sees the flag.
        fence(SeqCst);
    }

    pub fn peer_has_withdrawn(&self) -> bool {
        fence(SeqCst);
        self.receiving().withdrawn.load(Relaxed) != 0
    }
}

#[cfg(all(test, not(feature = "loom-models")))]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;

    use super::*;

    const CAPACITY: usize = 4096;

    fn pair() -> (Rings, Rings) {
        let (segment, file) = Segment::create(Rings::segment_bytes(CAPACITY)).unwrap();
        let other = Segment::open(&file, Rings::segment_bytes(CAPACITY)).unwrap();
        (Rings::new(segment, true), Rings::new(other, false))
    }

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn bytes_come_out_as_they_went_in(steps in prop::collection::vec((0..6000usize, 0..6000usize), 1..20)) {
            let (writer, reader) = pair();
            let (mut written, mut read) = (0, 0);
            for (offered, asked) in steps {
                let bytes: Vec<_> = (written..written + offered).map(|index| (index % 251) as u8).collect();
                let (front, back) = bytes.split_at(offered / 3);
                let taken = writer.write(&[IoSlice::new(front), IoSlice::new(back)], || ()).unwrap();
                prop_assert_eq!(taken, offered.min(CAPACITY - (written - read)));
                written += taken;

                let mut bytes = vec![0; asked];
                let (front, back) = bytes.split_at_mut(asked / 2);
                let given = reader.read(&mut [IoSliceMut::new(front), IoSliceMut::new(back)], || ()).unwrap();
                prop_assert_eq!(given, asked.min(written - read));
                prop_assert!(bytes[..given].iter().zip(read..).all(|(&byte, index)| byte == (index % 251) as u8));
                read += given;
            }
        }
    }

    #[test]
    fn a_writer_without_room_gets_one_doorbell() {
        let (writer, reader) = pair();
        let doorbells = Cell::new(0);
        writer.write(&[IoSlice::new(&[0; CAPACITY + 1])], || ()).unwrap();
        for _ in 0..2 {
            reader.read(&mut [IoSliceMut::new(&mut [0])], || doorbells.set(doorbells.get() + 1)).unwrap();
        }
        assert_eq!(doorbells.get(), 1);
    }

    #[test]
    fn a_late_doorbell_for_room_that_is_full_again_is_not_the_last() {
        let (writer, reader) = pair();
        writer.write(&[IoSlice::new(&[0; CAPACITY + 1])], || ()).unwrap();
        // As if the reader had lost its core between publishing this total and looking for the wish.
        assert!(reader.receiving().read.advance(0));
        writer.ask_for_doorbells();
        let has_rung = Cell::new(false);
        reader.read(&mut [IoSliceMut::new(&mut [0])], || has_rung.set(true)).unwrap();
        assert!(has_rung.get());
    }

    #[test]
    fn impossible_totals_are_errors() {
        let (honest, liar) = pair();
        liar.sending().written.advance(CAPACITY as u64 + 1);
        liar.receiving().read.advance(1);
        assert!(honest.read(&mut [IoSliceMut::new(&mut [0])], || ()).is_err());
        assert!(honest.write(&[IoSlice::new(&[0])], || ()).is_err());
    }
}
