//! A hint to the processor's cache.

const LINE_WORDS: usize = 16;
/// The processor follows a longer array by itself.
const MOST_WORDS: usize = 8 * LINE_WORDS;

/// Starts to bring these words to this core.
#[inline]
pub(super) fn prefetch(words: &[u32]) {
    let words = &words[..words.len().min(MOST_WORDS)];
    for _word in words.iter().step_by(LINE_WORDS).chain(words.last()) {
        // SAFETY: it is only a hint, and every x86-64 has it.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch(std::ptr::from_ref(_word).cast(), std::arch::x86_64::_MM_HINT_T0);
        }
    }
}
