//! One process's GPU memory, mapped into another.

use cudarc::driver::sys::{CUipcMem_flags, CUipcMemHandle};

use super::driver::{Driver, call};
use super::gpu::Gpu;
use super::span::Handle;
use crate::base::error::Result;

/// It keeps the block's pages, even once their owner has freed them.
pub(crate) struct Mapping {
    pub gpu: &'static Gpu,
    pub start: usize,
}

impl Mapping {
    /// Fails unless this GPU has the block, or can reach the one that does.
    pub fn open(gpu: &'static Gpu, handle: &Handle) -> Result<Self> {
        let (mut start, handle) = (0, CUipcMemHandle { reserved: bytemuck::cast(*handle) });
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the output is writable, and the driver checks the handle.
        gpu.enter(|| unsafe { call!(cuIpcOpenMemHandle_v2(&mut start, handle, flags)) })?;
        Ok(Self { gpu, start: start as usize })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if Driver::loaded().is_some() {
            // SAFETY: the mapping is this one's. Closing fails only once the context has ended, and it with that.
            let _ = self.gpu.enter(|| unsafe { call!(cuIpcCloseMemHandle(self.start as u64)) });
        }
    }
}
