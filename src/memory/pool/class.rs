//! Size classes, and the list of free blocks that each one keeps for the hot path.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{self, NonNull};

use crate::base::sys::{LINE_BYTES, prefetch_to_write};

/// Every buffer starts at a multiple of this.
pub(crate) const ALIGNMENT: usize = 64;
/// The bytes just before a buffer that its owner may use, as C++ does for a `shared_ptr`'s counts.
pub(crate) const SCRATCH_BYTES: usize = 48;

/// Smaller values are quicker copied than read in place, be that by RDMA, by CUDA IPC or from a shared heap.
pub(crate) const IN_PLACE_FROM: usize = 32 << 10;

/// Up to this size there is a class for each multiple of the alignment.
const FINE_BYTES: usize = 256;
const PADDED_FROM: usize = 128 << 10;
const PREFETCHED_LINES: usize = 4;
pub(super) const LARGEST: usize = 1 << 47;
pub(super) const CLASSES: usize = class_of(LARGEST) + 1;

/// Beyond the fine ones, there are four classes for each doubling, so that a block wastes at most a fifth of itself.
#[inline]
pub(super) const fn class_of(len: usize) -> usize {
    let last = len.saturating_sub(1);
    if len <= FINE_BYTES {
        return last / ALIGNMENT;
    }
    let shift = last.ilog2() as usize - 2;
    (shift - 6) * 4 + (last >> shift)
}

pub(super) const fn capacity_of(class: usize) -> usize {
    if class < FINE_BYTES / ALIGNMENT { (class + 1) * ALIGNMENT } else { (5 + class % 4) << (5 + class / 4) }
}

/// The unused bytes with which a block begins. Without them a large buffer would mostly start just behind the place in a
/// page where `malloc`'s large blocks do, and the kernel's copy from those takes up to a fifth longer at such a distance.
pub(super) const fn padding_of(class: usize) -> usize {
    if capacity_of(class) >= PADDED_FROM { 1024 } else { 0 }
}

/// The bytes of a block with its padding and its header.
pub(super) const fn block_bytes(class: usize) -> usize {
    padding_of(class) + ALIGNMENT + capacity_of(class)
}

/// The addresses of a block with its padding and its header.
pub(super) fn addresses_of(header: NonNull<Header>, class: usize) -> Range<usize> {
    let start = header.addr().get() - padding_of(class);
    start..start + block_bytes(class)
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
    pub fn prefetch(&self) {
        (0..PREFETCHED_LINES)
            .for_each(|line| prefetch_to_write(self.top.wrapping_byte_add(line * LINE_BYTES).cast()));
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

    /// Puts all of another list on top of this one.
    ///
    /// # Safety
    /// `bottom` is the block that has been on the other list longest.
    pub unsafe fn splice(&mut self, other: Self, bottom: NonNull<Header>) {
        // SAFETY: the other list owns the header.
        unsafe { (*bottom.as_ptr()).link = self.top.cast() };
        (self.top, self.len) = (other.top, self.len + other.len);
    }

    /// Splits off up to `limit` of the blocks that count as unused.
    pub fn take_unused(&mut self, limit: usize) -> Self {
        let (unused, mut taken) = (self.unused, Self::EMPTY);
        taken.take_from(self, unused.min(limit));
        self.unused = unused - taken.len;
        taken
    }
}
