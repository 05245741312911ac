//! The receiver's side of large values. They are cut into parts, which are read over whichever rail has least to do.
//!
//! A part that is not registered at the peer first waits for one of the peer's blocks. One whose place here is not
//! registered is read into a block, and any polling thread copies it out.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::descriptor::{Exposed, Location};
use super::rails::{Keys, Paths};
use super::staging::{Area, StagedRails};
use super::stream::BlockNote;
use crate::base::sync::{Mutex, wait_until};
use crate::base::sys::copy_raw;
use crate::transport::rdma::nic::Kind;
use crate::transport::rdma::verbs::{Slice, Work};
use crate::wire::Malformed;
use crate::wire::control::StagingOffer;

/// How much one read takes at most. Each may cost a wake-up.
const PART_BYTES: usize = 1 << 20;
const MOST_PARTS: usize = 256;
/// A rail reads for so many microseconds at once. That outlasts a wake-up, and frames that come the same way wait as long.
const WINDOW_MICROSECONDS: usize = 160;
const LEAST_WINDOW_BYTES: usize = 2 * PART_BYTES;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// The peer has yet to fill this block.
    Asked(u64),
    Readable,
    /// It is done once that rail has finished more reads than `earlier`.
    Reading {
        rail: usize,
        earlier: u64,
    },
    InBlock,
    Copying,
    Done,
}

struct Part {
    /// Of its rendezvous.
    number: u64,
    step: Step,
    address: u64,
    paths: Paths,
    remote_keys: Keys,
    has_peer_block: bool,
    into: NonNull<[u8]>,
    /// The block that it is read into, if not into its place.
    block: Option<NonNull<[u8]>>,
    local_keys: Keys,
}

// SAFETY: its place is the link's until it has been reaped, whichever thread does that.
unsafe impl Send for Part {}

/// What a rail is reading.
#[derive(Clone, Copy)]
struct Load {
    path: usize,
    mbps: u32,
    most_reads: u32,
    posted: u64,
    reads: u32,
    bytes: usize,
}

impl Load {
    fn window_bytes(&self) -> usize {
        (self.mbps as usize / 8 * WINDOW_MICROSECONDS).max(LEAST_WINDOW_BYTES)
    }

    fn has_room(&self, len: usize) -> bool {
        self.reads < self.most_reads && self.bytes + len <= self.window_bytes()
    }

    fn add(&mut self, len: usize) {
        (self.posted, self.reads, self.bytes) = (self.posted + 1, self.reads + 1, self.bytes + len);
    }
}

/// The rail on one of these paths that would have `len` more bytes soonest, if that has room. Equals take turns.
fn choose_rail(loads: &[Load], paths: Paths, len: usize) -> Option<usize> {
    let allowed = (0..loads.len()).filter(|&rail| paths >> loads[rail].path & 1 != 0);
    let finish = |load: &Load| ((load.bytes + len) as u64 * 1000 / u64::from(load.mbps), load.posted);
    allowed.filter(|&rail| loads[rail].has_room(len)).min_by_key(|&rail| finish(&loads[rail]))
}

/// Blocks that are used in turn.
struct Turns {
    count: u64,
    taken: u64,
    returned: u64,
}

impl Turns {
    fn of(count: u32) -> Self {
        Self { count: count.into(), taken: 0, returned: 0 }
    }

    fn has_free(&self) -> bool {
        self.taken - self.returned < self.count
    }

    fn take(&mut self) -> u64 {
        self.taken += 1;
        self.taken - 1
    }
}

struct State {
    /// They are reaped in this order, whichever finishes first.
    parts: VecDeque<Part>,
    loads: Vec<Load>,
    own_blocks: Turns,
    peer_blocks: Turns,
    /// Whether a part waits for room on a rail.
    is_backed_up: bool,
    is_halted: bool,
}

impl State {
    /// Gives a readable part to a rail, if one has room.
    fn post(&mut self, staged: &StagedRails, index: usize) {
        let part = &mut self.parts[index];
        let Some(rail) = choose_rail(&self.loads, part.paths, part.into.len()) else {
            return self.is_backed_up = true;
        };
        let load = &mut self.loads[rail];
        let local = Slice(part.block.unwrap_or(part.into), part.local_keys[load.path]);
        // SAFETY: the rail has room, and the caller of `Reads::start` has promised the rest.
        unsafe {
            staged.rails[rail].post(Kind::Read, Work::Read(part.address, part.remote_keys[load.path]), local)
        };
        part.step = Step::Reading { rail, earlier: load.posted };
        load.add(part.into.len());
    }
}

/// Where a part goes.
pub(super) struct Destination {
    pub bytes: NonNull<[u8]>,
    /// `None` if the bytes are not registered.
    pub keys: Option<Keys>,
}

pub(super) struct Reads {
    state: Mutex<State>,
    /// What lies in blocks, and no thread has begun to copy. Changed under the lock.
    uncopied_bytes: AtomicUsize,
    peer: StagingOffer,
    peer_keys: Keys,
    all_paths: Paths,
    most_bytes: usize,
}

impl Reads {
    pub fn new(staged: &StagedRails, peer: StagingOffer) -> Result<Self, Malformed> {
        let (rails, mut peer_keys) = (&staged.rails, Keys::default());
        if peer.blocks == 0 || peer.block_bytes == 0 || peer.keys.len() != rails.by_path().count() {
            return Err(Malformed(format!("{peer:?} does not fit the link")));
        }
        peer_keys[..peer.keys.len()].copy_from_slice(&peer.keys);
        let load = |rail: usize| Load {
            path: rails.path_of(rail),
            mbps: rails.mbps_of(rail),
            most_reads: rails[rail].agreed(|port| port.reads.into()),
            posted: 0,
            reads: 0,
            bytes: 0,
        };
        let state = State {
            parts: VecDeque::with_capacity(MOST_PARTS),
            loads: (0..rails.len()).map(load).collect(),
            own_blocks: Turns::of(staged.plan.blocks),
            peer_blocks: Turns::of(peer.blocks),
            is_backed_up: false,
            is_halted: false,
        };
        let limits = rails.iter().map(|rail| rail.agreed(|port| port.max_message_bytes) as usize);
        let (most_bytes, all_paths) =
            (limits.fold(PART_BYTES, usize::min), ((1u32 << peer.keys.len()) - 1) as Paths);
        Ok(Self {
            state: Mutex::new(state),
            uncopied_bytes: 0.into(),
            peer,
            peer_keys,
            all_paths,
            most_bytes,
        })
    }

    /// Starts on the next part of a rendezvous, from `offset` on, unless enough is under way. Returns its length, and what
    /// to ask the peer for.
    ///
    /// # Safety
    /// The destination is not empty, and is in host memory unless it has keys. Until the part has been reaped or this is
    /// halted, it stays writable and registered, and nothing else uses it.
    pub unsafe fn start(
        &self,
        staged: &StagedRails,
        number: u64,
        (from, offset): (Exposed, usize),
        into: Destination,
    ) -> (usize, Option<BlockNote>) {
        let (mut state, has_peer_block) =
            (self.state.lock(), matches!(from.location, Location::ThroughBlocks(_)));
        if state.is_halted
            || state.is_backed_up
            || state.parts.len() == MOST_PARTS
            || has_peer_block && !state.peer_blocks.has_free()
            || into.keys.is_none() && !state.own_blocks.has_free()
        {
            return (0, None);
        }
        let block_sizes = [
            (has_peer_block, self.peer.block_bytes as usize),
            (into.keys.is_none(), staged.plan.block_bytes),
        ];
        let len = block_sizes
            .into_iter()
            .filter(|&(is_used, _)| is_used)
            .fold(into.bytes.len().min(self.most_bytes), |len, (_, most)| len.min(most));
        let (step, address, remote_keys, request) = match from.location {
            Location::InPlace { address, keys } => {
                (Step::Readable, address.wrapping_add(offset as u64), keys, None)
            }
            Location::ThroughBlocks(exposure) => {
                let block = state.peer_blocks.take();
                let place = block % u64::from(self.peer.blocks) * u64::from(self.peer.block_bytes);
                let request = BlockNote { block, exposure, offset: offset as u64, len: len as u64 };
                (Step::Asked(block), self.peer.first_block.wrapping_add(place), self.peer_keys, Some(request))
            }
        };
        let block =
            into.keys.is_none().then(|| staged.bytes(Area::IncomingBlocks, state.own_blocks.take(), len));
        state.parts.push_back(Part {
            number,
            step,
            address,
            paths: Exposed { paths: self.all_paths, ..from }.preferring(from.paths).paths,
            remote_keys,
            has_peer_block,
            into: NonNull::slice_from_raw_parts(into.bytes.cast(), len),
            block,
            local_keys: into.keys.unwrap_or_else(|| staged.local_keys()),
        });
        if step == Step::Readable {
            let last = state.parts.len() - 1;
            state.post(staged, last);
        }
        (len, request)
    }

    /// Takes the peer's word that it has filled a block.
    pub fn note_filled(&self, staged: &StagedRails, block: u64) -> Result<(), Malformed> {
        let mut state = self.state.lock();
        match state.parts.iter().position(|part| part.step == Step::Asked(block)) {
            _ if state.is_halted => {}
            Some(index) => {
                state.parts[index].step = Step::Readable;
                state.post(staged, index);
            }
            None => return Err(Malformed(format!("block {block} was never asked for"))),
        }
        Ok(())
    }

    /// Takes in the reads that have finished, and gives the rails those that have waited.
    pub fn advance(&self, staged: &StagedRails) {
        let state = &mut *self.state.lock();
        if state.is_halted {
            return;
        }
        for part in &mut state.parts {
            if let Step::Reading { rail, earlier } = part.step
                && staged.rails[rail].done(Kind::Read) > earlier
            {
                let (load, len) = (&mut state.loads[rail], part.into.len());
                (load.reads, load.bytes) = (load.reads - 1, load.bytes - len);
                part.step = if part.block.is_some() { Step::InBlock } else { Step::Done };
                self.uncopied_bytes.fetch_add(part.block.map_or(0, |block| block.len()), Relaxed);
            }
        }
        if std::mem::take(&mut state.is_backed_up) {
            for index in 0..state.parts.len() {
                if state.parts[index].step == Step::Readable {
                    state.post(staged, index);
                }
            }
        }
    }

    /// The rendezvous and the length of the earliest part, if that is in its place.
    pub fn take_finished(&self) -> Option<(u64, usize)> {
        let mut state = self.state.lock();
        state.parts.front().filter(|part| part.step == Step::Done)?;
        let part = state.parts.pop_front()?;
        state.peer_blocks.returned += u64::from(part.has_peer_block);
        state.own_blocks.returned += u64::from(part.block.is_some());
        Some((part.number, part.into.len()))
    }

    pub fn uncopied_bytes(&self) -> usize {
        self.uncopied_bytes.load(Relaxed)
    }

    /// Copies the earliest part that lies in a block to its place, and returns its length.
    pub fn copy_next(&self) -> Option<usize> {
        let mut state = self.state.lock();
        let is_halted = state.is_halted;
        let part = state.parts.iter_mut().find(|part| part.step == Step::InBlock && !is_halted)?;
        part.step = Step::Copying;
        let (into, block) = (part.into, part.block);
        self.uncopied_bytes.fetch_sub(into.len(), Relaxed);
        drop(state);
        // SAFETY: both are the part's, which is neither reaped nor halted while it is being copied.
        unsafe { copy_raw(block?.as_ptr().cast(), into.as_ptr().cast(), into.len()) };
        self.state.lock().parts.iter_mut().find(|part| part.block == block)?.step = Step::Done;
        Some(into.len())
    }

    /// Once this returns, no thread writes to a destination.
    pub fn halt(&self) {
        wait_until(None, || {
            let mut state = self.state.lock();
            state.is_halted = true;
            self.uncopied_bytes.store(0, Relaxed);
            state.parts.iter().all(|part| part.step != Step::Copying)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many parts each rail of these speeds gets, each on a path of its own, until all are full or so many are placed.
    fn shares(speeds: &[u32], paths: Paths, parts: usize) -> Vec<u32> {
        let load = |(path, gbps): (usize, &u32)| Load {
            path,
            mbps: gbps * 1000,
            most_reads: 16,
            posted: 0,
            reads: 0,
            bytes: 0,
        };
        let mut loads: Vec<_> = speeds.iter().enumerate().map(load).collect();
        for _ in 0..parts {
            let Some(rail) = choose_rail(&loads, paths, PART_BYTES) else { break };
            loads[rail].add(PART_BYTES);
        }
        loads.iter().map(|load| load.reads).collect()
    }

    #[test]
    fn rails_get_parts_by_their_speed_up_to_a_window_of_that_speed() {
        assert_eq!(shares(&[400, 200, 400], 0b111, 5), [2, 1, 2]);
        assert_eq!(shares(&[25, 200, 400, 800], 0b1111, 1000), [2, 3, 7, 15]);
        assert_eq!(shares(&[400, 200, 400], 0b010, 1000), [0, 3, 0]);
    }
}
