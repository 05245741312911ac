//! The allocations on GPUs that a node's peers and adapters may use in place.
//!
//! A framework's allocator may free any other at any time. CUDA leaves that undefined while another process has it mapped,
//! and an adapter's registration keeps its pages from the next allocation.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::blocks::Blocks;
use super::cuda::Block;
use crate::base::sync::Mutex;

type Registration = Arc<dyn Any + Send + Sync>;

/// An allocation that may be exported and registered for as long as this lives.
pub(crate) struct SharedBlock {
    pub block: Block,
    /// That with the adapters, once it has been tried. The inner `None` is a refusal.
    registration: Mutex<Option<Option<Registration>>>,
}

impl SharedBlock {
    /// Calls `register` the first time.
    pub fn registration<T: Any + Send + Sync>(&self, register: impl FnOnce() -> Option<T>) -> Option<Arc<T>> {
        let mut known = self.registration.lock();
        known.get_or_insert_with(|| Some(Arc::new(register()?))).clone()?.downcast().ok()
    }

    fn deregister(&self) {
        self.registration.lock().take();
    }
}

#[derive(Default)]
struct State {
    known: Blocks<Weak<SharedBlock>>,
    /// By the start and the end of what the program has pinned.
    pins: BTreeMap<(usize, usize), Arc<SharedBlock>>,
    /// The device buffers of each GPU.
    own: Vec<Arc<SharedBlock>>,
}

impl State {
    fn find(&self, block: &Block) -> Option<Arc<SharedBlock>> {
        self.known.get(block)?.upgrade()
    }

    fn share(&mut self, block: Block) -> Arc<SharedBlock> {
        self.find(&block).unwrap_or_else(|| {
            let shared = Arc::new(SharedBlock { block, registration: Mutex::default() });
            self.known.remove_under(&block, |_, freed| deregister(&freed));
            self.known.insert(block, Arc::downgrade(&shared));
            shared
        })
    }
}

fn deregister(shared: &Weak<SharedBlock>) {
    shared.upgrade().inspect(|shared| shared.deregister());
}

#[derive(Default)]
pub(crate) struct SharedBlocks(Mutex<State>);

impl SharedBlocks {
    pub(super) fn find(&self, block: &Block) -> Option<Arc<SharedBlock>> {
        self.0.lock().find(block)
    }

    /// Shares an allocation for as long as the result lives.
    pub fn share(&self, block: Block) -> Arc<SharedBlock> {
        self.0.lock().share(block)
    }

    /// Keeps an allocation shared until any of these addresses in it are unpinned, or it is found freed.
    pub fn pin(&self, addresses: Range<usize>, shared: Arc<SharedBlock>) {
        self.0.lock().pins.insert((addresses.start, addresses.end), shared);
    }

    /// Returns whether any of them were pinned.
    pub fn unpin(&self, addresses: Range<usize>) -> bool {
        let pins = &mut self.0.lock().pins;
        let before = pins.len();
        pins.retain(|&(start, end), _| start.max(addresses.start) >= end.min(addresses.end));
        pins.len() < before
    }

    /// Shares an allocation of the library's own until `clear`.
    pub(super) fn keep(&self, block: Block) -> Arc<SharedBlock> {
        let mut state = self.0.lock();
        state.find(&block).unwrap_or_else(|| {
            let shared = state.share(block);
            state.own.push(shared.clone());
            shared
        })
    }

    /// Lets go of what the program has freed without unpinning it.
    pub fn remove_freed(&self) {
        let State { known, pins, .. } = &mut *self.0.lock();
        known.retain(|block, shared| {
            let is_gone = shared.strong_count() == 0 || block.is_freed();
            if is_gone {
                deregister(shared);
            }
            !is_gone
        });
        pins.retain(|_, shared| known.get(&shared.block).is_some());
    }

    /// Ends all registrations, for a node that has left.
    pub fn clear(&self) {
        std::mem::take(&mut *self.0.lock()).known.retain(|_, shared| {
            deregister(shared);
            false
        });
    }
}
