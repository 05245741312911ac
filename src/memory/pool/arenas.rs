//! Memory for the pool's larger blocks that is registered with network adapters.
//!
//! A registration holds its pages, so an arena goes back to the kernel only whole, once no block is left in it.

use std::sync::Arc;

use super::heap::{Chunk, Heap, Part};
use crate::base::sys::locked::map_for_pinning;
use crate::memory::Registrar;

const LEAST_BYTES: usize = 256 << 10;
/// Arenas double from the first size to the last, so that registrations soon stop and one block holds little.
const FIRST_BYTES: usize = 16 << 20;
const LAST_BYTES: usize = 64 << 20;

pub(super) struct Arenas {
    pub heap: Heap,
    registrar: Arc<dyn Registrar>,
    /// How far they may grow. It is 0 without adapters, and falls to what they have when a device refuses more.
    limit: usize,
}

impl Arenas {
    pub fn new(registrar: Arc<dyn Registrar>) -> Self {
        Self { heap: Heap::default(), registrar, limit: 0 }
    }

    pub fn open(&mut self, limit: usize) {
        self.limit = limit;
        self.grow(0);
    }

    /// Ends all registrations, and returns the chunks as ordinary memory.
    pub fn close(&mut self) -> Vec<Chunk> {
        self.limit = 0;
        let chunks = std::mem::take(&mut self.heap).into_chunks();
        chunks.iter().for_each(|chunk| self.registrar.disown(chunk.addresses()));
        chunks
    }

    fn room(&self) -> usize {
        self.limit.saturating_sub(self.heap.mapped_bytes())
    }

    pub fn may_grow_by(&self, bytes: usize) -> bool {
        self.room() >= bytes.max(LEAST_BYTES)
    }

    /// Adds the largest arena that the devices take, if that has room for `needed`, and returns its bytes.
    pub fn grow(&mut self, needed: usize) -> Option<usize> {
        let total = self.heap.mapped_bytes();
        let mut len = total.clamp(FIRST_BYTES, LAST_BYTES).max(needed).min(self.room());
        let mut refusal = None;
        while len >= needed.max(LEAST_BYTES) {
            let Ok(arena) = map_for_pinning(len).and_then(|map| Chunk::new(map, true)) else { break };
            match self.registrar.adopt(arena.addresses()) {
                Ok(()) => {
                    self.heap.add(arena);
                    return Some(len);
                }
                Err(why) => refusal = Some(why),
            }
            len /= 2;
        }
        if let Some(why) = refusal {
            self.registrar.complain(why);
            self.limit = total;
        }
        None
    }

    /// Gives back empty arenas until the part has at most `kept` bytes. Returns their bytes.
    pub fn give_back(&mut self, part: Part, kept: usize) -> usize {
        let mut given = 0;
        while self.heap.bytes(part) > kept
            && let Some(arena) = self.heap.remove_empty(part, usize::MAX)
        {
            self.registrar.disown(arena.addresses());
            given += arena.bytes(part);
        }
        given
    }
}
