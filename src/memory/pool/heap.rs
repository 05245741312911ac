//! Chunks of mapped memory, from which blocks of any size are cut by first fit, and in which freed ones join again.
//!
//! All that is known of a chunk lies outside it, so any free page can go back to the kernel.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use memmap2::{MmapRaw, UncheckedAdvice};

use super::bitmap::{Bitmap, UNIT};
use super::class::{Header, List, addresses_of, block_bytes, class_of, padding_of};
use crate::base::sys::locked::{page_bytes, pages_within};

/// Small blocks are cut so many bytes at a time.
const BATCH_BYTES: usize = 256 << 10;
/// A heap of up to this many chunks grows without a heap allocation.
const FIRST_CHUNKS: usize = 32;

/// A part of the free memory. Each includes the next.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Free,
    /// What has its pages.
    Idle,
    /// What has been idle ever since `mark_unused`.
    Unused,
}

pub(super) struct Chunk {
    map: MmapRaw,
    /// By `Part`.
    parts: [Bitmap; 3],
}

impl Chunk {
    pub fn new(map: MmapRaw, has_pages: bool) -> io::Result<Self> {
        let units = map.len() / UNIT;
        let (mut free, mut idle) = (Bitmap::new(units)?, Bitmap::new(units)?);
        free.insert(0..units);
        if has_pages {
            idle.insert(0..units);
        }
        Ok(Self { map, parts: [free, idle, Bitmap::new(units)?] })
    }

    pub fn addresses(&self) -> Range<usize> {
        let start = self.map.as_ptr().expose_provenance();
        start..start + self.map.len()
    }

    pub fn bytes(&self, part: Part) -> usize {
        self.parts[part as usize].bytes()
    }

    /// Whether it has no block, and all its pages are in this part.
    fn is_empty(&self, part: Part) -> bool {
        self.parts[Part::Free as usize].is_full() && self.bytes(part) >= self.bytes(Part::Idle)
    }

    /// Adds up to `most` blocks to the list.
    fn cut(&mut self, class: usize, part: Part, most: usize, blocks: &mut List) {
        let (block, goal) = (block_bytes(class), blocks.len() + most);
        while blocks.len() < goal {
            let wanted = (goal - blocks.len()) * block;
            let Some(run) = self.parts[part as usize].find(class, wanted) else { return };
            let count = run.len() * UNIT / block;
            let units = run.start..run.start + count * block / UNIT;
            self.parts.iter_mut().for_each(|set| set.remove(units.clone()));
            for index in 0..count {
                let start = run.start * UNIT + index * block;
                let header = self.map.as_mut_ptr().wrapping_add(start + padding_of(class));
                // SAFETY: the block is in the mapping, and was free.
                unsafe { blocks.push(NonNull::new(header.cast()).expect("a mapping is not null")) };
            }
        }
    }

    /// Gives about this many bytes of the part's pages back to the kernel, and returns how many it did.
    fn purge(&mut self, part: Part, bytes: usize) -> usize {
        // A run that has room for such a block holds a whole page.
        let (class, mut purged) = (class_of(2 * page_bytes()), 0);
        while purged < bytes
            && let Some(run) =
                self.parts[part as usize].find(class, self.map.len().min(bytes - purged) + page_bytes())
        {
            let pages = pages_within(&(run.start * UNIT..run.end * UNIT));
            // The kernel refuses pages that the program has locked. Those are merely taken for fresh ones.
            // SAFETY: the pages are free, so nothing needs their contents.
            let _ = unsafe {
                self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, pages.start, pages.len())
            };
            for set in &mut self.parts[Part::Idle as usize..] {
                set.remove(pages.start / UNIT..pages.end / UNIT);
            }
            purged += pages.len();
        }
        purged
    }
}

#[derive(Default)]
pub(super) struct Heap {
    /// The oldest first.
    chunks: Vec<Chunk>,
    /// The start and the index of each chunk, by start.
    starts: Vec<(usize, usize)>,
}

impl Heap {
    pub fn mapped_bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.map.len()).sum()
    }

    /// The bytes of the blocks that have been cut and not released.
    pub fn taken_bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.map.len() / UNIT * UNIT - chunk.bytes(Part::Free)).sum()
    }

    pub fn bytes(&self, part: Part) -> usize {
        self.chunks.iter().map(|chunk| chunk.bytes(part)).sum()
    }

    pub fn mark_unused(&mut self) {
        for Chunk { parts: [_, idle, unused], .. } in &mut self.chunks {
            unused.fill_from(idle);
        }
    }

    fn index_of(&self, block: NonNull<Header>) -> Option<usize> {
        let address = block.addr().get();
        let earlier = &self.starts[..self.starts.partition_point(|&(start, _)| start <= address)];
        earlier
            .last()
            .map(|&(_, index)| index)
            .filter(|&index| self.chunks[index].addresses().contains(&address))
    }

    pub fn holds(&self, block: NonNull<Header>) -> bool {
        self.index_of(block).is_some()
    }

    fn list_starts(&mut self) {
        self.starts.clear();
        self.starts.extend(self.chunks.iter().map(|chunk| chunk.addresses().start).zip(0..));
        self.starts.sort_unstable();
    }

    pub fn add(&mut self, chunk: Chunk) {
        if self.chunks.is_empty() {
            self.chunks.reserve(FIRST_CHUNKS);
            self.starts.reserve(FIRST_CHUNKS);
        }
        self.chunks.push(chunk);
        self.list_starts();
    }

    pub fn into_chunks(self) -> Vec<Chunk> {
        self.chunks
    }

    /// A batch of blocks, or fewer if there is no room for more.
    pub fn cut(&mut self, class: usize, part: Part) -> List {
        let (batch, mut blocks) = ((BATCH_BYTES / block_bytes(class)).max(1), List::EMPTY);
        for chunk in &mut self.chunks {
            chunk.cut(class, part, batch - blocks.len(), &mut blocks);
        }
        blocks
    }

    /// Adds a block's memory to this part, and to those that include it.
    ///
    /// # Safety
    /// The block was cut from this heap for this class, and the caller gives it up.
    pub unsafe fn release(&mut self, block: NonNull<Header>, class: usize, part: Part) {
        let index = self.index_of(block).expect("the block is from this heap");
        let chunk = &mut self.chunks[index];
        let first = (addresses_of(block, class).start - chunk.addresses().start) / UNIT;
        for set in &mut chunk.parts[..=part as usize] {
            set.insert(first..first + block_bytes(class) / UNIT);
        }
    }

    /// Takes out the largest chunk that has no block, and whose pages are all in this part and at most so many bytes.
    pub fn remove_empty(&mut self, part: Part, most_bytes: usize) -> Option<Chunk> {
        let chunks = self.chunks.iter().enumerate();
        let empty = chunks.filter(|(_, chunk)| chunk.is_empty(part) && chunk.bytes(part) <= most_bytes);
        let chunk = self.chunks.remove(empty.max_by_key(|(_, chunk)| chunk.map.len())?.0);
        self.list_starts();
        Some(chunk)
    }

    /// Gives about this many bytes of a part that has pages back to the kernel, and returns how many it did. No device
    /// may have them registered: it would keep using the old pages.
    pub fn give_back(&mut self, part: Part, bytes: usize) -> usize {
        let mut given = 0;
        while let Some(chunk) = self.remove_empty(part, bytes - given) {
            given += chunk.bytes(part);
        }
        // First fit reaches the last chunks last.
        for chunk in self.chunks.iter_mut().rev() {
            given += chunk.purge(part, bytes.saturating_sub(given));
        }
        given
    }
}
