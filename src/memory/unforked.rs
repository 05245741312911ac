//! Mappings that a forked child does not get.

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use memmap2::{Advice, MmapRaw};

use crate::base::sys::Birth;

/// A mapping that a forked child lacks. The child may have memory of its own at these addresses, so it never unmaps
/// them.
pub(crate) struct UnforkedMap {
    map: ManuallyDrop<MmapRaw>,
    birth: Birth,
}

impl UnforkedMap {
    pub fn new(map: MmapRaw) -> io::Result<Self> {
        let birth = Birth::now();
        map.advise(Advice::DontFork)?;
        Ok(Self { map: ManuallyDrop::new(map), birth })
    }

    /// Whether this is a forked child, where the addresses are not the mapping's.
    pub fn is_missing(&self) -> bool {
        self.birth.is_inherited()
    }
}

impl Deref for UnforkedMap {
    type Target = MmapRaw;

    fn deref(&self) -> &MmapRaw {
        &self.map
    }
}

impl Drop for UnforkedMap {
    fn drop(&mut self) {
        if !self.is_missing() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.map) };
        }
    }
}
