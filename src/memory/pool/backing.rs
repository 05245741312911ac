//! The memory behind the size classes: where new blocks come from, and when pages go back to the kernel.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use memmap2::MmapMut;

use super::arenas::Arenas;
use super::class::{CLASSES, IN_PLACE_FROM, List, addresses_of, block_bytes, capacity_of};
use super::decay::Decay;
use super::heap::{Chunk, Heap, Part};
use crate::memory::Registrar;

/// So many free bytes may keep their pages for any length of time, and while the pool grows for other sizes.
pub(super) const SLACK: usize = 32 << 20;
/// So many free bytes may keep their pages while the pool grows for a size that the load has had before. Such a load goes round, and is likely to need the pages
/// between its blocks again.
const SLACK_FOR_ROUNDS: usize = 256 << 20;
/// Chunks double from the first size to the last. A block that is larger gets a chunk of its own size.
const FIRST_CHUNK_BYTES: usize = 1 << 20;
const LAST_CHUNK_BYTES: usize = 64 << 20;

/// How many blocks of a class have been cut and not released: now, and at most.
#[derive(Clone, Copy, Default)]
struct Demand {
    now: usize,
    peak: usize,
}

pub(super) struct Backing {
    plain: Heap,
    pub arenas: Arenas,
    registrar: Arc<dyn Registrar>,
    pub decay: Decay,
    demands: [Demand; CLASSES],
}

fn is_worth_registering(class: usize) -> bool {
    capacity_of(class) >= IN_PLACE_FROM
}

impl Backing {
    pub fn new(registrar: Arc<dyn Registrar>) -> Self {
        Self {
            plain: Heap::default(),
            arenas: Arenas::new(registrar.clone()),
            registrar,
            decay: Decay::new(Instant::now()),
            demands: [Demand::default(); CLASSES],
        }
    }

    pub fn taken_bytes(&self) -> usize {
        self.plain.taken_bytes() + self.arenas.heap.taken_bytes()
    }

    /// The bytes that have their pages, in blocks or not.
    pub fn resident_bytes(&self) -> usize {
        self.taken_bytes() + self.plain.bytes(Part::Idle) + self.arenas.heap.bytes(Part::Idle)
    }

    pub fn unused_bytes(&self) -> usize {
        self.plain.bytes(Part::Unused) + self.arenas.heap.bytes(Part::Unused)
    }

    pub fn begin_period(&mut self, now: Instant) {
        self.plain.mark_unused();
        self.arenas.heap.mark_unused();
        self.decay.begin_period(now);
    }

    fn hand_out(&mut self, class: usize, blocks: List) -> List {
        let demand = &mut self.demands[class];
        demand.now += blocks.len();
        demand.peak = demand.peak.max(demand.now);
        blocks
    }

    /// Blocks from memory that has its pages, if any has room. They are registered wherever they could be.
    pub fn reuse(&mut self, class: usize) -> List {
        if is_worth_registering(class) {
            let blocks = self.arenas.heap.cut(class, Part::Idle);
            if blocks.len() > 0 || self.arenas.may_grow_by(block_bytes(class)) {
                return self.hand_out(class, blocks);
            }
        }
        let blocks = self.plain.cut(class, Part::Idle);
        self.hand_out(class, blocks)
    }

    /// At least one block, from new pages. Idle pages that had no room for it go back in exchange.
    pub fn grow(&mut self, class: usize) -> io::Result<List> {
        let Demand { now, peak } = self.demands[class];
        let slack = if now < peak { SLACK_FOR_ROUNDS } else { SLACK };
        let blocks = match self.grow_arenas(class, slack) {
            Some(blocks) => blocks,
            None => self.grow_plain(class, slack)?,
        };
        Ok(self.hand_out(class, blocks))
    }

    fn grow_arenas(&mut self, class: usize, slack: usize) -> Option<List> {
        if !is_worth_registering(class) {
            return None;
        }
        self.arenas.give_back(Part::Idle, slack);
        let added = self.arenas.grow(block_bytes(class))?;
        self.decay.note_growth(added);
        Some(self.arenas.heap.cut(class, Part::Idle))
    }

    fn grow_plain(&mut self, class: usize, slack: usize) -> io::Result<List> {
        let (block, before) = (block_bytes(class), self.resident_bytes());
        let mut blocks = self.plain.cut(class, Part::Free);
        if blocks.len() == 0 {
            let wanted = self.plain.mapped_bytes().clamp(FIRST_CHUNK_BYTES, LAST_CHUNK_BYTES).max(block);
            let map = |len| Chunk::new(MmapMut::map_anon(len)?.into(), false);
            self.plain.add(map(wanted).or_else(|_| map(block))?);
            blocks = self.plain.cut(class, Part::Free);
        }
        let added = self.resident_bytes() - before;
        self.decay.note_growth(added);
        let surplus = self.plain.bytes(Part::Idle).saturating_sub(slack);
        if surplus > 0 {
            self.plain.give_back(Part::Idle, surplus.min(added));
        }
        Ok(blocks)
    }

    /// Adds the blocks' memory to this part of the heap, where it serves any size.
    ///
    /// # Safety
    /// They came from here, for this class.
    pub unsafe fn release(&mut self, mut blocks: List, class: usize, part: Part) {
        self.demands[class].now -= blocks.len();
        while let Some(block) = blocks.pop() {
            let heap = if self.arenas.heap.holds(block) {
                &mut self.arenas.heap
            } else {
                self.registrar.forget(addresses_of(block, class));
                &mut self.plain
            };
            // SAFETY: as the caller promises, and the list has given the block up.
            unsafe { heap.release(block, class, part) };
        }
    }

    /// Gives back what has lain unused beyond the slack, but not much more than `limit` bytes. Returns the bytes.
    pub fn give_back_unused(&mut self, limit: usize) -> usize {
        let kept = SLACK.max(self.arenas.heap.bytes(Part::Unused).saturating_sub(limit));
        let surplus = self.plain.bytes(Part::Unused).saturating_sub(SLACK);
        self.arenas.give_back(Part::Unused, kept) + self.plain.give_back(Part::Unused, surplus.min(limit))
    }

    /// Gives back all that it can.
    pub fn give_back_idle(&mut self) {
        self.arenas.give_back(Part::Idle, 0);
        self.plain.give_back(Part::Idle, usize::MAX);
    }

    /// From now on, nothing is registered.
    pub fn close_arenas(&mut self) {
        for chunk in self.arenas.close() {
            self.plain.add(chunk);
        }
    }
}
