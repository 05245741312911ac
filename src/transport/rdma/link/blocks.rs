//! The sender's side of values that are not registered. The peer asks for each part when it is ready to read it, and any
//! polling thread copies that into a block.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::staging::{Area, StagedRails};
use super::stream::BlockNote;
use crate::base::sync::{Mutex, wait_until};
use crate::base::sys::copy_raw;
use crate::wire::Malformed;

/// So many exposures take no allocation.
const USUAL_EXPOSURES: usize = 1024;

struct Exposure {
    /// `None` once they are withdrawn.
    values: Option<NonNull<[u8]>>,
    /// The threads that are copying from them.
    copiers: u32,
}

// SAFETY: the values are only read, and whoever has exposed them keeps them valid.
unsafe impl Send for Exposure {}

struct State {
    exposures: Vec<Exposure>,
    /// The numbers of those that can be used again.
    free: Vec<u64>,
    asked: VecDeque<BlockNote>,
    is_halted: bool,
}

impl State {
    fn part(&self, &BlockNote { exposure, offset, len, .. }: &BlockNote) -> Option<NonNull<u8>> {
        let values = self.exposures.get(exposure as usize)?.values.filter(|_| !self.is_halted)?;
        // SAFETY: the part lies within the values.
        (offset.checked_add(len)? <= values.len() as u64)
            .then(|| unsafe { values.cast().add(offset as usize) })
    }
}

pub(super) struct OutgoingBlocks {
    state: Mutex<State>,
    /// What has been asked for, and no thread has begun to copy. Changed under the lock.
    uncopied_bytes: AtomicUsize,
}

impl OutgoingBlocks {
    pub fn new(staged: &StagedRails) -> Self {
        let (exposures, free) = (Vec::with_capacity(USUAL_EXPOSURES), Vec::with_capacity(USUAL_EXPOSURES));
        let asked = VecDeque::with_capacity(staged.plan.blocks as usize);
        Self {
            state: Mutex::new(State { exposures, free, asked, is_halted: false }),
            uncopied_bytes: 0.into(),
        }
    }

    /// Returns the number by which the peer asks for them.
    ///
    /// # Safety
    /// Once the peer has been told that number, the values stay valid until `withdraw` or `halt`.
    pub unsafe fn expose(&self, values: &[u8]) -> u64 {
        let (mut state, exposure) = (self.state.lock(), Exposure { values: Some(values.into()), copiers: 0 });
        let Some(number) = state.free.pop() else {
            state.exposures.push(exposure);
            return state.exposures.len() as u64 - 1;
        };
        state.exposures[number as usize] = exposure;
        number
    }

    pub fn withdraw(&self, number: u64) {
        // Only a peer that ends a rendezvous before it has read all makes this wait.
        wait_until(None, || {
            let mut state = self.state.lock();
            let exposure = &mut state.exposures[number as usize];
            exposure.values = None;
            let is_unused = exposure.copiers == 0;
            state.free.extend(Some(number).filter(|_| is_unused));
            is_unused
        });
    }

    /// Once this returns, no values are read.
    pub fn halt(&self) {
        wait_until(None, || {
            let mut state = self.state.lock();
            state.is_halted = true;
            state.asked.clear();
            self.uncopied_bytes.store(0, Relaxed);
            state.exposures.iter().all(|exposure| exposure.copiers == 0)
        });
    }

    pub fn take_request(&self, staged: &StagedRails, note: BlockNote) -> Result<(), Malformed> {
        let mut state = self.state.lock();
        if state.is_halted {
            return Ok(());
        }
        let fits =
            note.len <= staged.plan.block_bytes as u64 && state.asked.len() < staged.plan.blocks as usize;
        if !fits || state.part(&note).is_none() {
            return Err(Malformed(format!("{note:?} is out of place")));
        }
        state.asked.push_back(note);
        self.uncopied_bytes.fetch_add(note.len as usize, Relaxed);
        Ok(())
    }

    pub fn uncopied_bytes(&self) -> usize {
        self.uncopied_bytes.load(Relaxed)
    }

    /// Fills the next block that has been asked for, and returns that request.
    pub fn copy_next(&self, staged: &StagedRails) -> Option<BlockNote> {
        let mut state = self.state.lock();
        let note = state.asked.pop_front()?;
        self.uncopied_bytes.fetch_sub(note.len as usize, Relaxed);
        let from = state.part(&note)?;
        state.exposures[note.exposure as usize].copiers += 1;
        drop(state);
        let block = staged.bytes(Area::OutgoingBlocks, note.block, note.len as usize);
        // SAFETY: the values stay while they have a copier. The peer asks for a block again only after it has read it.
        unsafe { copy_raw(from.as_ptr(), block.as_ptr().cast(), block.len()) };
        self.state.lock().exposures[note.exposure as usize].copiers -= 1;
        Some(note)
    }
}
