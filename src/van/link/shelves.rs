//! Values that the peer copies from this node's shared heap. It is offered once, and used once the peer has mapped it.

use std::sync::atomic::Ordering::Relaxed;

use super::Link;
use crate::memory::{IN_PLACE_FROM, PeerSharedHeap, Values};
use crate::van::Van;
use crate::van::arrivals::Arrivals;
use crate::wire::frame::{Frame, Way};

impl Link {
    pub fn way_from_shared_heap(&self, van: &Van, vals: Values<'_>) -> Option<Way> {
        let shared_heap = van.memory.pool.tensors.shared_heap().filter(|_| vals.len() >= IN_PLACE_FROM)?;
        let (offset, pipe) = (shared_heap.offset_of(vals.addresses())?, self.pipe()?.as_shm()?);
        if self.has_mapped_shared_heap.load(Relaxed) {
            van.memory.pool.tensors.offered_bytes.fetch_add(vals.len() as u64, Relaxed);
            return Some(Way::SharedHeap { offset: offset as u64 });
        }
        if pipe.pass_once(shared_heap.file()) {
            self.announce(&Frame::SharedHeap { len: shared_heap.len() as u64 });
        }
        None
    }

    /// If that fails, as it does when descriptors or addresses are short, the peer goes on as for any other memory.
    pub(super) fn map_shared_heap(&self, van: &Van, arrivals: &mut Arrivals, len: u64) {
        let file = self.pipe().and_then(|pipe| pipe.as_shm()?.take_passed());
        // That may have silenced a bell which the I/O thread sleeps for.
        van.driver.kick();
        if arrivals.shared_heap.is_none() {
            arrivals.shared_heap = file.and_then(|file| PeerSharedHeap::open(file, len).ok());
            arrivals.shared_heap.as_ref().inspect(|_| self.announce(&Frame::SharedHeapMapped));
        }
    }
}
