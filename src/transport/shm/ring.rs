//! The memory of a ring of bytes. A shared segment has one each way, and nothing that the peer writes there is trusted.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use super::cursors::Cursor;
use crate::memory::Segment;

const HEADER_BYTES: usize = 4096;
/// Long copies publish their progress this often, so that both sides copy at once.
pub(super) const STEP_BYTES: usize = 64 << 10;

#[repr(C)]
pub(super) struct Header {
    pub written: Cursor,
    pub read: Cursor,
    withdrawn: AtomicU64,
}

static_assertions::const_assert!(2 * size_of::<Header>() <= HEADER_BYTES);

#[derive(Clone)]
pub(super) struct Ring {
    segment: Arc<Segment>,
    header: NonNull<Header>,
    bytes: NonNull<u8>,
    /// A power of two.
    capacity: usize,
}

// SAFETY: the pointers are into the segment, which it keeps, and which is shared anyway.
unsafe impl Send for Ring {}
// SAFETY: it gives out only atomics and raw pointers.
unsafe impl Sync for Ring {}

/// One side's view of both rings.
#[derive(Clone)]
pub(super) struct Rings {
    pub outgoing: Ring,
    pub incoming: Ring,
}

impl Rings {
    pub fn segment_bytes(capacity: usize) -> usize {
        HEADER_BYTES + 2 * capacity
    }

    pub fn new(segment: Segment, is_creator: bool) -> Self {
        let (start, capacity) = (segment.as_raw().cast::<u8>(), (segment.as_raw().len() - HEADER_BYTES) / 2);
        assert!(capacity.is_power_of_two());
        let segment = Arc::new(segment);
        let [outgoing, incoming] = [is_creator, !is_creator].map(usize::from).map(|index| {
            // SAFETY: the segment starts with two headers, and both rings follow them.
            let (header, bytes) =
                unsafe { (start.cast::<Header>().add(index), start.add(HEADER_BYTES + index * capacity)) };
            Ring { segment: segment.clone(), header, bytes, capacity }
        });
        Self { outgoing, incoming }
    }

    pub fn release(&self) {
        self.outgoing.segment.detach();
    }

    /// Tells the peer that this side's memory may change from now on.
    pub fn withdraw(&self) {
        self.outgoing.header().withdrawn.store(1, Relaxed);
        // With the fence below: a peer that has read a later change also sees the flag.
        fence(SeqCst);
    }

    pub fn peer_has_withdrawn(&self) -> bool {
        fence(SeqCst);
        self.incoming.header().withdrawn.load(Relaxed) != 0
    }
}

impl Ring {
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        // SAFETY: the segment is page-aligned, and a header consists of atomics.
        unsafe { self.header.as_ref() }
    }

    /// Where the byte with this running number lies, and how many follow before the ring wraps.
    #[inline(always)]
    pub fn at(&self, total: u64) -> (*mut u8, usize) {
        let offset = total as usize & (self.capacity - 1);
        (self.bytes.as_ptr().wrapping_add(offset), self.capacity - offset)
    }

    /// `None` if the ring is corrupt.
    #[inline(always)]
    pub fn checked_distance(&self, ahead: u64, behind: u64) -> Option<usize> {
        Some(ahead.wrapping_sub(behind) as usize).filter(|&distance| distance <= self.capacity)
    }

    #[inline]
    pub fn distance(&self, ahead: u64, behind: u64) -> io::Result<usize> {
        self.checked_distance(ahead, behind).ok_or_else(|| io::Error::other("the shared ring is corrupt"))
    }
}
