//! Host memory that GPUs copy to and from by themselves, at full speed.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;

use cudarc::driver::sys::CU_MEMHOSTALLOC_PORTABLE;

use super::Gpu;
use super::driver::{Driver, call};
use crate::base::error::Result;
use crate::base::sync::Mutex;

/// Copying this much takes several times as long as asking for it, and a link waits little for the first.
pub(crate) const SLOT_BYTES: usize = 512 << 10;

static POOL: OnceLock<Result<PinnedPool>> = OnceLock::new();

pub(crate) struct PinnedPool {
    pub addresses: Range<usize>,
    /// A stack, so that the slot used next is the one most likely to be cached.
    free: Mutex<Vec<usize>>,
}

impl PinnedPool {
    /// The first call makes it, of this many slots. It serves every GPU.
    pub fn get(gpu: &Gpu, slots: usize) -> &'static Result<Self> {
        POOL.get_or_init(|| {
            let (mut start, len) = (std::ptr::null_mut(), slots.saturating_mul(SLOT_BYTES));
            // SAFETY: the output is writable.
            gpu.enter(|| unsafe { call!(cuMemHostAlloc(&mut start, len, CU_MEMHOSTALLOC_PORTABLE)) })?;
            let addresses = start.expose_provenance()..start.addr() + len;
            Ok(Self { free: Mutex::new(addresses.clone().step_by(SLOT_BYTES).rev().collect()), addresses })
        })
    }

    pub fn bytes() -> usize {
        POOL.get().and_then(|pool| pool.as_ref().ok()).map_or(0, |pool| pool.addresses.len())
    }

    pub fn take(&'static self) -> Option<PinnedSlot> {
        self.free.lock().pop().map(|start| PinnedSlot { pool: self, start })
    }
}

pub(crate) struct PinnedSlot {
    pool: &'static PinnedPool,
    start: usize,
}

impl PinnedSlot {
    pub fn as_raw(&self) -> NonNull<u8> {
        NonNull::new(std::ptr::with_exposed_provenance_mut(self.start)).expect("an allocation is not null")
    }
}

impl Drop for PinnedSlot {
    fn drop(&mut self) {
        if Driver::loaded().is_some() {
            self.pool.free.lock().push(self.start);
        }
    }
}
