//! What is known of a program's allocations on GPUs, which it may free and make again at the same addresses.

use std::collections::BTreeMap;

use super::cuda::Block;

/// By start. They do not overlap.
pub(crate) struct Blocks<T>(BTreeMap<usize, (Block, T)>);

impl<T> Default for Blocks<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Blocks<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, block: &Block) -> Option<&T> {
        self.0.get(&block.start).filter(|(known, _)| known.id == block.id).map(|(_, value)| value)
    }

    /// Call `remove_under` first.
    pub fn insert(&mut self, block: Block, value: T) -> &T {
        &self.0.entry(block.start).or_insert((block, value)).1
    }

    /// Removes the blocks whose addresses this one has now, and shows each to `removed`.
    pub fn remove_under(&mut self, new: &Block, mut removed: impl FnMut(Block)) {
        let overlaps = |old: &Block| old.addresses().end > new.start;
        while let Some(old) =
            self.0.range(..new.addresses().end).next_back().map(|(_, (old, _))| *old).filter(overlaps)
        {
            self.0.remove(&old.start);
            removed(old);
        }
    }

    /// Asks the driver about each.
    pub fn remove_freed(&mut self, mut removed: impl FnMut(Block)) {
        self.0.retain(|_, (block, _)| {
            let is_freed = block.is_freed();
            if is_freed {
                removed(*block);
            }
            !is_freed
        });
    }
}
