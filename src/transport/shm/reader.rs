//! The side that empties a ring. One thread reads at a time.

use std::io::{self, IoSliceMut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::ring::{Ring, STEP_BYTES};
use crate::base::sys::{LINE_BYTES, Stores, prefetch};

/// What has been skipped becomes room again once it is this share of the ring. The writer cannot be stuck before then,
/// since a ring that it finds full still has input.
const UNPUBLISHED_SHARE: usize = 16;

pub(super) struct Reader {
    ring: Ring,
    /// This side's total, and what the peer has been told of it.
    read: AtomicU64,
    published: AtomicU64,
}

impl Reader {
    pub fn new(ring: Ring) -> Self {
        Self { ring, read: 0.into(), published: 0.into() }
    }

    pub fn has_input(&self) -> bool {
        let read = self.read.load(Relaxed);
        // A small frame, which mostly lies in two lines, then comes from the peer's core with its cursor and not after it.
        let (next, _) = self.ring.at(read);
        prefetch(next);
        prefetch(next.wrapping_add(LINE_BYTES - 1));
        self.ring.header().written.total() != read
    }

    /// Asks for a doorbell when there is input.
    pub fn ask_for_doorbell(&self) {
        self.ring.header().written.ask_for_doorbell();
    }

    /// Copies the first bytes of what has arrived, and leaves them in the ring. If that is corrupt, it copies none.
    #[inline(always)]
    pub fn peek(&self, into: &mut [u8]) -> usize {
        let first = self.read.load(Relaxed);
        let (start, contiguous) = self.ring.at(first);
        let available = self.ring.checked_distance(self.ring.header().written.total(), first).unwrap_or(0);
        let len = available.min(contiguous).min(into.len());
        // SAFETY: the bytes lie in the ring. If the peer changes them, only the copy is wrong.
        unsafe { into.as_mut_ptr().copy_from_nonoverlapping(start, len) };
        len
    }

    /// Takes so many of the bytes that `peek` has shown, and returns whether the peer needs its doorbell.
    #[inline(always)]
    pub fn skip(&self, len: usize) -> bool {
        let total = self.read.load(Relaxed) + len as u64;
        self.read.store(total, Relaxed);
        (total - self.published.load(Relaxed)) as usize >= self.ring.capacity() / UNPUBLISHED_SHARE
            && self.publish(total, 0)
    }

    /// Gives the peer room, and returns whether it needs its doorbell.
    fn publish(&self, total: u64, unread: usize) -> bool {
        let cursor = &self.ring.header().read;
        self.read.store(total, Relaxed);
        self.published.store(total, Relaxed);
        // A writer that keeps the ring full asks for a doorbell at every step, and mostly polls anyway.
        if unread > self.ring.capacity() / 2 {
            cursor.advance_quietly(total);
            return false;
        }
        cursor.advance(total)
    }

    /// Reads what has arrived.
    pub fn read(
        &self,
        slices: &mut [IoSliceMut<'_>],
        stores: Stores,
        ring_doorbell: impl Fn(),
    ) -> io::Result<usize> {
        let first = self.read.load(Relaxed);
        let mut total = first;
        let mut available = self.ring.distance(self.ring.header().written.total(), first)?;
        let publish = |total, unread| {
            if self.publish(total, unread) {
                ring_doorbell();
            }
        };
        for slice in slices {
            let mut rest = &mut **slice;
            while !rest.is_empty() && available > 0 {
                let (start, contiguous) = self.ring.at(total);
                let len = rest.len().min(available).min(contiguous).min(STEP_BYTES);
                // SAFETY: the bytes lie in the ring. If the peer changes them, only the copy is wrong.
                unsafe { stores.copy(start, rest.as_mut_ptr(), len) };
                (rest, available, total) = (&mut rest[len..], available - len, total + len as u64);
                if (total - self.read.load(Relaxed)) as usize >= STEP_BYTES {
                    publish(total, available);
                }
            }
        }
        if total != self.read.load(Relaxed) {
            publish(total, available);
        }
        Ok((total - first) as usize)
    }
}
