//! Hints to the processor's caches.

pub(crate) const LINE_BYTES: usize = 64;

/// Starts to bring a line to this core, for writing. Any address will do.
#[inline]
pub(crate) fn prefetch_to_write(_byte: *const u8) {
    // SAFETY: it is only a hint, which processors that lack it skip.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _byte, options(nostack, readonly, preserves_flags));
    }
}
