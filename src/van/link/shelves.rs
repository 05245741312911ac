//! Values that the peer copies from this node's shelf. It is offered once, and used once the peer has mapped it.

use std::sync::atomic::Ordering::Relaxed;

use super::Link;
use crate::memory::{IN_PLACE_FROM, PeerShelf, Values};
use crate::van::Van;
use crate::van::arrivals::Arrivals;
use crate::wire::frame::{Frame, Way};

impl Link {
    pub fn way_from_shelf(&self, van: &Van, vals: Values<'_>) -> Option<Way> {
        let shelf = van.pool.tensors.shelf().filter(|_| vals.len() >= IN_PLACE_FROM)?;
        let (offset, pipe) = (shelf.offset_of(vals.addresses())?, self.pipe()?.as_shm()?);
        if self.has_mapped_shelf.load(Relaxed) {
            van.pool.tensors.offered_bytes.fetch_add(vals.len() as u64, Relaxed);
            return Some(Way::Shelf { offset: offset as u64 });
        }
        if pipe.pass_once(shelf.file()) {
            self.announce(&Frame::Shelf { len: shelf.len() as u64 });
        }
        None
    }

    /// If that fails, as it does when descriptors or addresses are short, the peer goes on as for any other memory.
    pub(super) fn map_shelf(&self, van: &Van, arrivals: &mut Arrivals, len: u64) {
        let file = self.pipe().and_then(|pipe| pipe.as_shm()?.take_passed());
        // That may have silenced a bell which the I/O thread sleeps for.
        van.driver.kick();
        if arrivals.shelf.is_none() {
            arrivals.shelf = file.and_then(|file| PeerShelf::open(file, len).ok());
            arrivals.shelf.as_ref().inspect(|_| self.announce(&Frame::ShelfMapped));
        }
    }
}
