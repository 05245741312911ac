//! What the doctor needs beyond a node: names, and GPU memory of its own.

use std::ffi::CStr;

use super::driver::{Driver, call, version_text};
use super::gpu::Gpu;
use super::ipc::Mapping;
use super::span::{self, Handle};
use crate::base::error::Result;
use crate::memory::GpuSpan;

/// The version of CUDA that the driver has, and the number of GPUs. `None` if there is no driver.
pub(crate) fn driver() -> Option<Result<(String, u32)>> {
    Driver::is_present()
        .then(|| Driver::get().map(|driver| (version_text(driver.version), driver.gpu_count as u32)))
}

pub(crate) struct Allocation(pub GpuSpan);

impl Allocation {
    pub fn new(number: u32, len: usize) -> Result<Self> {
        Ok(Self(span::allocate(number, len)?.span().part(0..len)))
    }

    /// Fills it by CUDA IPC from the start of an allocation that another process has exported.
    ///
    /// # Safety
    /// That allocation is at least as long as this one.
    pub unsafe fn copy_from(&self, handle: &Handle) -> Result<()> {
        let mapping = Mapping::open(Gpu::get(self.0.gpu)?, handle)?;
        // SAFETY: as the caller promises, and both stay until the copy has ended.
        unsafe { span::start_copy(self.0, mapping.start) }?.wait()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the memory is this one's. It fails only once the context has ended, and the memory with that.
        let _ = Gpu::get(self.0.gpu)
            .and_then(|gpu| gpu.enter(|| unsafe { call!(cuMemFree_v2(self.0.start as u64)) }));
    }
}

/// The product name of a GPU.
pub(crate) fn model(number: u32) -> Result<String> {
    let gpu = Gpu::get(number)?;
    let mut name = [0u8; 256];
    // SAFETY: the output is longer than the driver is told.
    unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, gpu.device)) }?;
    Ok(CStr::from_bytes_until_nul(&name).expect("the last byte is 0").to_string_lossy().into_owned())
}
