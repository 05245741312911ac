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

    pub fn get_mut(&mut self, block: &Block) -> Option<&mut T> {
        self.0.get_mut(&block.start).filter(|(known, _)| known.id == block.id).map(|(_, value)| value)
    }

    /// Call `remove_under` first.
    pub fn insert(&mut self, block: Block, value: T) {
        self.0.insert(block.start, (block, value));
    }

    /// Removes the blocks whose addresses this one has now, and gives each to `removed`.
    pub fn remove_under(&mut self, new: &Block, mut removed: impl FnMut(Block, T)) {
        let overlaps = |old: &Block| old.addresses().end > new.start;
        while let Some(old) =
            self.0.range(..new.addresses().end).next_back().map(|(_, (old, _))| *old).filter(overlaps)
        {
            removed(old, self.0.remove(&old.start).expect("it has just been found").1);
        }
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&Block, &T) -> bool) {
        self.0.retain(|_, (block, value)| is_kept(block, value));
    }
}
