//! Long copies.
//!
//! glibc and the kernel make those with `rep movsb`, which on AMD's Zen 3 takes eight times as long or more if the destination lies
//! a few bytes further into its page than the source. That is so from any page-aligned buffer to a large block of `malloc`'s,
//! and a ring meets every distance.

use std::ops::Range;

use super::{LINE_BYTES, prefetch, prefetch_to_write};
use crate::base::branch::unlikely;

/// How far ahead of the copy its lines are fetched.
const AHEAD_LINES: usize = 32;
/// The processor compares addresses within this many bytes, whatever the size of the pages.
const ALIASED_BYTES: usize = 4096;
const SLOW_DISTANCES: Range<usize> = 1..32;
/// A copy of up to this many bytes is fast at any distance.
const SHORT_BYTES: usize = AHEAD_LINES * LINE_BYTES;

type Line = [u8; LINE_BYTES];

/// Whether `rep movsb` may be slow between these addresses.
#[inline]
pub(crate) fn is_slow_copy(from: usize, to: usize, len: usize) -> bool {
    len > SHORT_BYTES && SLOW_DISTANCES.contains(&(to.wrapping_sub(from) % ALIASED_BYTES))
}

/// A copy that is fast at any distance.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline]
pub(crate) unsafe fn copy_raw(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: as the caller promises.
    unsafe {
        if unlikely(is_slow_copy(from.addr(), to.addr(), len)) {
            copy_by_lines(from, to, len, copy_through_cache);
        } else {
            to.copy_from_nonoverlapping(from, len);
        }
    }
}

/// As `copy_from_slice`, but fast at any distance.
#[inline]
pub(crate) fn copy_bytes(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: they are equally long, and one is borrowed exclusively.
    unsafe { copy_raw(from.as_ptr(), to.as_mut_ptr(), to.len()) };
}

/// How a copy writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stores {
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
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                #[cfg(all(target_arch = "x86_64", not(thread_sanitizer)))]
                Self::NonTemporal if len > SHORT_BYTES => copy_by_lines(from, to, len, copy_past_caches),
                _ => copy_raw(from, to, len),
            }
        }
    }
}

/// Has `copy_lines` fill the destination's whole lines, since stores that straddle lines are slow, or not allowed.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], and `len` is at least a line.
#[inline(never)]
unsafe fn copy_by_lines(
    from: *const u8,
    to: *mut u8,
    len: usize,
    copy_lines: unsafe fn(*const Line, *mut Line, usize),
) {
    let head = to.addr().wrapping_neg() % LINE_BYTES;
    let lines = (len - head) / LINE_BYTES;
    let tail = head + lines * LINE_BYTES;
    // SAFETY: all that is copied is a part of what the caller vouches for.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        copy_lines(from.add(head).cast(), to.add(head).cast(), lines);
        to.add(tail).copy_from_nonoverlapping(from.add(tail), len - tail);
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

    #[test]
    fn a_copy_writes_its_bytes_and_no_others_at_any_alignment() {
        let from = Vec::from_iter((0..3 * SHORT_BYTES).map(|index| 1 + (index % 251) as u8));
        for stores in [Stores::Cached, Stores::NonTemporal] {
            for len in [0, 1, SHORT_BYTES, SHORT_BYTES + 1, 2 * SHORT_BYTES + 37] {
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

    #[test]
    fn a_copy_is_right_at_every_distance_and_slow_at_a_few() {
        let from = Vec::from_iter((0..2 * SHORT_BYTES + 5).map(|index| 1 + (index % 251) as u8));
        let mut slow = Vec::new();
        let mut room = vec![0; ALIASED_BYTES + from.len()];
        for offset in 0..ALIASED_BYTES {
            let to = &mut room[offset..][..from.len()];
            to.fill(0);
            copy_bytes(&from, to);
            assert!(*to == from, "at {offset}");
            let (from, to) = (from.as_ptr().addr(), to.as_ptr().addr());
            slow.extend(is_slow_copy(from, to, ALIASED_BYTES).then(|| to.wrapping_sub(from) % ALIASED_BYTES));
        }
        slow.sort_unstable();
        assert_eq!(slow, Vec::from_iter(1..32));
    }
}
