//! The side that fills a ring. One thread writes at a time.

use std::io::{self, IoSlice};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::ring::{Ring, STEP_BYTES};
use super::stores::StoreChoice;
use crate::base::branch::cold_path;
use crate::base::sync::Mutex;
use crate::base::sys::{LINE_BYTES, prefetch_to_write};
use crate::wire::frame::SmallFrame;

/// The reader's core still has the lines of the ring's last round, and the fence after a frame waits until they are ours. So
/// each small frame asks for as many lines as it has, at least this far ahead, which is beyond what the reader's core fetches.
const AHEAD_BYTES: usize = 512;

pub(super) struct Writer {
    ring: Ring,
    /// A private copy of this side's total.
    written: AtomicU64,
    /// What the peer was last seen to have read. Looking again takes a cache line from its core.
    seen_read: AtomicU64,
    stores: Mutex<StoreChoice>,
}

impl Writer {
    pub fn new(ring: Ring) -> Self {
        Self {
            ring,
            written: 0.into(),
            seen_read: 0.into(),
            stores: Mutex::new(StoreChoice::for_plain_copies()),
        }
    }

    /// Only the thread that writes may ask. It may be less than there is, if it is enough for a step.
    #[inline]
    fn room(&self) -> io::Result<usize> {
        let room_behind =
            |read| Ok(self.ring.capacity() - self.ring.distance(self.written.load(Relaxed), read)?);
        if let room @ Ok(STEP_BYTES..) = room_behind(self.seen_read.load(Relaxed)) {
            return room;
        }
        room_behind(self.look_at_reader())
    }

    fn look_at_reader(&self) -> u64 {
        let read = self.ring.header().read.total();
        self.seen_read.store(read, Relaxed);
        read
    }

    /// Any thread may ask, so the totals may be from different moments, and no distance is an error here.
    pub fn has_room(&self) -> bool {
        let written = self.written.load(Relaxed);
        let is_full_behind = |read| written.wrapping_sub(read) == self.ring.capacity() as u64;
        !is_full_behind(self.seen_read.load(Relaxed)) || !is_full_behind(self.ring.header().read.total())
    }

    /// Asks for a doorbell when a full ring has room. Ask again before a sleep, since the peer may have spent an earlier
    /// one on room which was in use by then.
    pub fn ask_for_doorbell(&self) {
        if !self.has_room() {
            self.ring.header().read.ask_for_doorbell();
        }
    }

    fn room_or_doorbell(&self) -> io::Result<usize> {
        self.ask_for_doorbell();
        self.room()
    }

    /// Returns whether the peer needs its doorbell.
    #[inline(always)]
    fn publish(&self, total: u64) -> bool {
        self.written.store(total, Relaxed);
        self.ring.header().written.advance(total)
    }

    /// Writes what fits. If the ring is left full, the peer rings once it has read half of it.
    pub fn write(&self, slices: &[IoSlice<'_>], ring_doorbell: impl Fn()) -> io::Result<usize> {
        let first = self.written.load(Relaxed);
        let (mut total, mut room, mut choice) = (first, 0, self.stores.lock());
        let publish = |total| {
            if self.written.load(Relaxed) != total && self.publish(total) {
                ring_doorbell();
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
                let (start, contiguous) = self.ring.at(total);
                let len = rest.len().min(room).min(contiguous);
                // SAFETY: the bytes lie in the ring, to which no reference exists.
                choice.time(len, |stores| unsafe { stores.copy(rest.as_ptr(), start, len) });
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
        let (start, contiguous) = self.ring.at(first);
        // A ring that is corrupt or left full is for `write` to deal with.
        let leaves_room =
            |read: u64| first.wrapping_sub(read).saturating_add(len as u64) < self.ring.capacity() as u64;
        if len > contiguous
            || !leaves_room(self.seen_read.load(Relaxed)) && !leaves_room(self.look_at_reader())
        {
            cold_path();
            return None;
        }
        let mut next = start;
        // SAFETY: the parts add up to `len` bytes, and those lie in the ring, to which no reference exists.
        frame.encode(|part| unsafe {
            next.copy_from_nonoverlapping(part.as_ptr(), part.len());
            next = next.add(part.len());
        });
        let ahead = start.wrapping_add(len.max(AHEAD_BYTES));
        let prefetch_line = |line| prefetch_to_write(ahead.wrapping_add(line * LINE_BYTES));
        // Most frames lie in two lines, and are spared the loop.
        (0..2).for_each(prefetch_line);
        if len > 2 * LINE_BYTES {
            (2..len.div_ceil(LINE_BYTES)).for_each(prefetch_line);
        }
        Some(self.publish(first + len as u64))
    }
}
