//! The copy into and out of a ring.
//!
//! For long copies glibc uses `rep movsb`, which on AMD's processors runs at a quarter of its speed if the two addresses
//! differ by a few bytes within their pages. A ring meets every such difference.

use crate::base::sys::{LINE_BYTES, prefetch, prefetch_to_write};

/// How far ahead of the copy its lines are fetched.
const AHEAD_LINES: usize = 32;

type Line = [u8; LINE_BYTES];

/// How a copy writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stores {
    /// To this core's cache, which first has to get each line from memory or from another core.
    Cached,
    /// Past the caches, to memory. Short copies, and processors other than x86-64, use the cache anyway.
    NonTemporal,
}

impl Stores {
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    #[inline]
    pub unsafe fn copy(self, from: *const u8, to: *mut u8, len: usize) {
        // Stores that straddle lines are slow, or not allowed.
        let head = to.addr().wrapping_neg() % LINE_BYTES;
        let lines = len.saturating_sub(head) / LINE_BYTES;
        let tail = head + lines * LINE_BYTES;
        // SAFETY: all that is copied is a part of what the caller vouches for.
        unsafe {
            if len <= AHEAD_LINES * LINE_BYTES {
                return to.copy_from_nonoverlapping(from, len);
            }
            to.copy_from_nonoverlapping(from, head);
            let (from_lines, to_lines) = (from.add(head).cast(), to.add(head).cast());
            match self {
                #[cfg(all(target_arch = "x86_64", not(thread_sanitizer)))]
                Self::NonTemporal => copy_past_caches(from_lines, to_lines, lines),
                _ => copy_through_cache(from_lines, to_lines, lines),
            }
            to.add(tail).copy_from_nonoverlapping(from.add(tail), len - tail);
        }
    }
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
unsafe fn copy_through_cache(from: *const Line, to: *mut Line, lines: usize) {
    for line in 0..lines {
        // SAFETY: all of these lines are before the end.
        unsafe {
            if line + AHEAD_LINES < lines {
                prefetch(from.add(line + AHEAD_LINES).cast());
                prefetch_to_write(to.add(line + AHEAD_LINES).cast());
            }
            to.add(line).copy_from_nonoverlapping(from.add(line), 1);
        }
    }
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], and `to` is at the start of a cache line.
#[cfg(all(target_arch = "x86_64", not(thread_sanitizer)))]
unsafe fn copy_past_caches(from: *const Line, to: *mut Line, lines: usize) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    // SAFETY: all of these lines are before the end, and the stores are aligned. The fence orders them before any later one.
    unsafe {
        for line in 0..lines {
            if line + AHEAD_LINES < lines {
                prefetch(from.add(line + AHEAD_LINES).cast());
            }
            let (from, to) = (from.add(line).cast::<__m128i>(), to.add(line).cast::<__m128i>());
            for part in 0..LINE_BYTES / size_of::<__m128i>() {
                _mm_stream_si128(to.add(part), _mm_loadu_si128(from.add(part)));
            }
        }
        _mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: usize = AHEAD_LINES * LINE_BYTES;

    #[test]
    fn a_copy_writes_its_bytes_and_no_others_at_any_alignment() {
        let from = Vec::from_iter((0..3 * SHORT).map(|index| 1 + (index % 251) as u8));
        for stores in [Stores::Cached, Stores::NonTemporal] {
            for len in [0, 1, SHORT, SHORT + 1, 2 * SHORT + 37] {
                for offset in 0..LINE_BYTES {
                    let [mut to, mut expected] = [(); 2].map(|()| vec![0; from.len()]);
                    expected[offset..][..len].copy_from_slice(&from[3..][..len]);
                    // SAFETY: both are long enough.
                    unsafe { stores.copy(from[3..].as_ptr(), to[offset..].as_mut_ptr(), len) };
                    assert!(to == expected, "{stores:?}: {len} bytes at {offset}");
                }
            }
        }
    }
}
