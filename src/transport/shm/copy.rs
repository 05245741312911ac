//! The copy into and out of a ring.
//!
//! For long copies glibc uses `rep movsb`, which on AMD's processors runs at a quarter of its speed if the two addresses
//! differ by a few bytes within their pages. A ring meets every such difference.

use crate::base::sys::{LINE_BYTES, prefetch, prefetch_to_write};

/// How far ahead of the copy its lines are fetched.
const AHEAD_BYTES: usize = 2 << 10;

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
        // SAFETY: all that is copied is a part of what the caller vouches for.
        unsafe {
            let done = match self {
                _ if len <= AHEAD_BYTES => 0,
                #[cfg(all(target_arch = "x86_64", not(thread_sanitizer)))]
                Self::NonTemporal => copy_past_caches(from, to, len),
                _ => copy_through_cache(from, to, len),
            };
            to.add(done).copy_from_nonoverlapping(from.add(done), len - done);
        }
    }
}

/// Copies all but a tail, and returns how much that is.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
unsafe fn copy_through_cache(from: *const u8, to: *mut u8, len: usize) -> usize {
    let mut done = 0;
    while done + AHEAD_BYTES < len {
        // SAFETY: all of these bytes are before `len`.
        unsafe {
            prefetch(from.add(done + AHEAD_BYTES));
            prefetch_to_write(to.add(done + AHEAD_BYTES));
            to.add(done).copy_from_nonoverlapping(from.add(done), LINE_BYTES);
        }
        done += LINE_BYTES;
    }
    done
}

/// Copies all but a tail, and returns how much that is.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], and `len` is at least a line.
#[cfg(all(target_arch = "x86_64", not(thread_sanitizer)))]
unsafe fn copy_past_caches(from: *const u8, to: *mut u8, len: usize) -> usize {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    let mut done = to.addr().wrapping_neg() % LINE_BYTES;
    // SAFETY: all of these bytes are before `len`, and the stores are aligned. The fence orders them before any later one.
    unsafe {
        to.copy_from_nonoverlapping(from, done);
        while done + LINE_BYTES <= len {
            if done + AHEAD_BYTES < len {
                prefetch(from.add(done + AHEAD_BYTES));
            }
            for at in (done..done + LINE_BYTES).step_by(size_of::<__m128i>()) {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
            done += LINE_BYTES;
        }
        _mm_sfence();
    }
    done
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_writes_its_bytes_and_no_others_at_any_alignment() {
        let from = Vec::from_iter((0..3 * AHEAD_BYTES).map(|index| 1 + (index % 251) as u8));
        for stores in [Stores::Cached, Stores::NonTemporal] {
            for len in [0, 1, AHEAD_BYTES, AHEAD_BYTES + 1, 2 * AHEAD_BYTES + 37] {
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
