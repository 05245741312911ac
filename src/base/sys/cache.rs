//! Hints to the processor's caches.

use std::ops::Deref;

pub(crate) const LINE_BYTES: usize = 64;

/// A value on cache lines of its own, so that writing it takes no neighbour from another core. Processors fetch lines in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct CachePadded<T>(pub T);

impl<T> Deref for CachePadded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Starts to bring a line to this core, for writing. Any address will do.
#[inline]
pub(crate) fn prefetch_to_write(_byte: *const u8) {
    // SAFETY: it is only a hint, which processors that lack it skip.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _byte, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to bring a line to this core, for reading. Any address will do.
#[inline]
pub(crate) fn prefetch(_byte: *const u8) {
    // SAFETY: it is only a hint.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(_byte.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}
