//! The memory of one huge page, which is made of small pages while much of it is unused.

use bytemuck::{cast_slice, cast_slice_mut};
use memmap2::{Advice, MmapMut, UncheckedAdvice};

const BYTES: usize = 2 << 20;
pub(super) const EXTENT_WORDS: usize = BYTES / 4;
/// A multiple of every page size.
const RELEASE_BYTES: usize = 64 << 10;

pub(super) struct Extent {
    /// Twice as long as needed, since only recent kernels align a mapping.
    map: MmapMut,
    start: usize,
    is_huge: bool,
}

impl Extent {
    /// Zeros that take memory only once they are written.
    pub fn new() -> Self {
        Self::with(Advice::NoHugePage)
    }

    fn with(advice: Advice) -> Self {
        let map = MmapMut::map_anon(2 * BYTES)
            .unwrap_or_else(|cause| panic!("cannot get memory for rows: {cause}"));
        // A kernel without huge pages refuses both kinds of advice.
        let _ = map.advise(advice);
        Self { start: map.as_ptr().align_offset(BYTES), map, is_huge: advice == Advice::HugePage }
    }

    /// Moves the first words to a huge page, where the host allows those, and drops the rest. On small pages, a large table
    /// misses the TLB at each row.
    pub fn make_huge(&mut self, words: usize) {
        if !self.is_huge {
            let mut huge = Self::with(Advice::HugePage);
            huge.words_mut()[..words].copy_from_slice(&self.words()[..words]);
            *self = huge;
        }
    }

    /// Gives back the memory beyond this many words, which may then read as zeros.
    pub fn release_from(&mut self, words: usize) {
        let kept = (4 * words).next_multiple_of(RELEASE_BYTES);
        // SAFETY: it only zeroes anonymous memory, which is borrowed exclusively.
        let _ = unsafe {
            self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, self.start + kept, BYTES - kept)
        };
    }

    #[inline]
    pub fn words(&self) -> &[u32] {
        cast_slice(&self.map[self.start..][..BYTES])
    }

    #[inline]
    pub fn words_mut(&mut self) -> &mut [u32] {
        cast_slice_mut(&mut self.map[self.start..][..BYTES])
    }
}
