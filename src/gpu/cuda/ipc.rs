//! One process's GPU memory, mapped into another.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cudarc::driver::sys::{CUipcMem_flags, CUipcMemHandle};

use super::driver::{Driver, call};
use super::gpu::Gpu;
use super::span::Handle;
use crate::base::error::Result;
use crate::base::reclaim;

/// How many mappings have been dropped, and are not closed yet.
static CLOSING: AtomicUsize = AtomicUsize::new(0);

/// It keeps the block's pages, even once their owner has freed them.
pub(crate) struct Mapping {
    pub gpu: &'static Gpu,
    pub start: usize,
}

impl Mapping {
    /// Fails unless this GPU has the block, or can reach the one that does. It also fails while an earlier block at the
    /// same addresses of its owner's is mapped.
    pub fn open(gpu: &'static Gpu, handle: &Handle) -> Result<Self> {
        let (mut start, handle) = (0, CUipcMemHandle { reserved: bytemuck::cast(*handle) });
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the output is writable, and the driver checks the handle.
        gpu.enter(|| unsafe { call!(cuIpcOpenMemHandle_v2(&mut start, handle, flags)) })?;
        Ok(Self { gpu, start: start as usize })
    }

    pub fn is_any_closing() -> bool {
        CLOSING.load(Acquire) > 0
    }
}

/// Closing may wait for the program's kernels, so it is left to a thread that no link waits for.
impl Drop for Mapping {
    fn drop(&mut self) {
        if Driver::loaded().is_none() {
            return;
        }
        let Self { gpu, start } = *self;
        CLOSING.fetch_add(1, Relaxed);
        reclaim::defer(Box::new(move || {
            // SAFETY: the mapping was this one's. Closing fails only once the context has ended, and it with that.
            let _ = gpu.enter_unwatched(|| unsafe { call!(cuIpcCloseMemHandle(start as u64)) });
            CLOSING.fetch_sub(1, Release);
        }));
    }
}
