//! The copy into and out of a ring.
//!
//! For long copies glibc uses `rep movsb`, which on AMD's processors runs at a quarter of its speed if the two addresses
//! differ by a few bytes within their pages. A ring meets every such difference.

use crate::base::sys::{LINE_BYTES, prefetch, prefetch_to_write};

/// How far ahead of the copy both sides are fetched.
const AHEAD_BYTES: usize = 2 << 10;

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    let mut done = 0;
    // SAFETY: all that is copied is a part of what the caller vouches for.
    unsafe {
        while done + AHEAD_BYTES < len {
            prefetch(from.add(done + AHEAD_BYTES));
            prefetch_to_write(to.add(done + AHEAD_BYTES));
            to.add(done).copy_from_nonoverlapping(from.add(done), LINE_BYTES);
            done += LINE_BYTES;
        }
        to.add(done).copy_from_nonoverlapping(from.add(done), len - done);
    }
}
