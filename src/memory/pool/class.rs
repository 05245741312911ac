//! Size classes, and the list of free blocks that each one keeps for the hot path.

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use crate::base::sys::{LINE_BYTES, prefetch_to_write};

/// Every buffer starts at a multiple of this.
pub(crate) const ALIGNMENT: usize = 64;
/// The bytes just before a buffer that its owner may use, as C++ does for a `shared_ptr`'s counts.
pub(crate) const SCRATCH_BYTES: usize = 48;

/// Smaller values are quicker copied than read in place, be that by RDMA, by CUDA IPC or from a shared heap.
pub(crate) const IN_PLACE_FROM: usize = 32 << 10;

const SMALLEST: usize = 256;
const PREFETCHED_BYTES: usize = 1 << 10;
pub(super) const LARGEST: usize = 1 << 47;
pub(super) const CLASSES: usize = class_of(LARGEST) + 1;

/// Four classes for each doubling, so that a block wastes at most a fifth of itself.
pub(super) const fn class_of(len: usize) -> usize {
    let last = if len < SMALLEST { SMALLEST } else { len } - 1;
    let shift = last.ilog2() as usize - 2;
    (shift - 5) * 4 + (last >> shift) - 7
}

pub(super) const fn capacity_of(class: usize) -> usize {
    (5 + (class + 3) % 4) << (5 + class.div_ceil(4))
}

/// The bytes of a block with its header.
pub(super) const fn block_bytes(class: usize) -> usize {
    ALIGNMENT + capacity_of(class)
}

/// Precedes every block.
#[repr(C, align(64))]
pub(super) struct Header {
    /// The pool while the block is out, and the next header while it is in a list.
    pub link: *mut (),
    pub class: usize,
    scratch: MaybeUninit<[u8; SCRATCH_BYTES]>,
}

static_assertions::const_assert_eq!(size_of::<Header>(), ALIGNMENT);

/// A stack of headers, so that the block reused next is the one most likely to be cached.
pub(super) struct List {
    top: *mut Header,
    len: usize,
    /// How many of its blocks have lain unused since `mark_unused`: the least that it has held since then.
    unused: usize,
}

// SAFETY: a list owns the headers on it, which are plain memory.
unsafe impl Send for List {}

impl List {
    pub const EMPTY: Self = Self { top: ptr::null_mut(), len: 0, unused: 0 };

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn unused(&self) -> usize {
        self.unused
    }

    pub fn mark_unused(&mut self) {
        self.unused = self.len;
    }

    /// # Safety
    /// The header is mapped, and the caller gives it up.
    #[inline]
    pub unsafe fn push(&mut self, header: NonNull<Header>) {
        // SAFETY: as the caller promises.
        unsafe { (*header.as_ptr()).link = self.top.cast() };
        (self.top, self.len) = (header.as_ptr(), self.len + 1);
    }

    /// Small blocks are taken in bursts, and the lock after the first write to one would wait for its lines.
    #[inline]
    pub fn prefetch(&self, len: usize) {
        if !self.top.is_null() && len <= PREFETCHED_BYTES {
            let lines = (0..ALIGNMENT + len).step_by(LINE_BYTES);
            lines.for_each(|offset| prefetch_to_write(self.top.wrapping_byte_add(offset).cast()));
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<NonNull<Header>> {
        let header = NonNull::new(self.top)?;
        // SAFETY: the list owns the header.
        self.top = unsafe { header.as_ref().link.cast() };
        self.len -= 1;
        self.unused = self.unused.min(self.len);
        Some(header)
    }

    /// Moves up to `count` blocks from another list to this one.
    pub fn take_from(&mut self, other: &mut Self, count: usize) {
        for header in std::iter::from_fn(|| other.pop()).take(count) {
            // SAFETY: the other list has given it up.
            unsafe { self.push(header) };
        }
    }

    /// Splits off up to `limit` of the blocks that count as unused.
    pub fn take_unused(&mut self, limit: usize) -> Self {
        let (unused, mut taken) = (self.unused, Self::EMPTY);
        taken.take_from(self, unused.min(limit));
        self.unused = unused - taken.len;
        taken
    }
}
