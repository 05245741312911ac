//! Bytes in GPU memory, and the allocation that they lie in. Their addresses are only ever numbers here.

use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::NonNull;

use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::{CUipcMemHandle, CUmemRangeHandleType, CUmemorytype};

use super::driver::{Driver, call};
use super::gpu::Direction;
use super::{Copying, Gpu};
use crate::base::error::{Error, Result};
use crate::base::sys::Guarded;
use crate::base::sys::locked::pages_around;
use crate::memory::GpuSpan;

/// By which another process of this host can map a block.
pub(crate) type Handle = [u8; 64];

/// One allocation. A caching allocator cuts many arrays from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    /// No later allocation has it, even at the same address.
    pub id: u64,
    pub start: usize,
    pub len: usize,
    gpu: u32,
    /// Whether it is from `cudaMalloc`. The pages of other kinds can move, or be exchanged.
    pub is_plain: bool,
}

impl Block {
    /// The one that holds this address, if any GPU does. It makes no context.
    fn at(address: usize) -> Result<Option<Self>> {
        let mut names = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
            CU_POINTER_ATTRIBUTE_BUFFER_ID,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let (mut narrow, mut wide) = ([0u32; 4], [0u64; 3]);
        let ([a, b, c, d], [e, f, g]) =
            (narrow.each_mut().map(std::ptr::from_mut), wide.each_mut().map(std::ptr::from_mut));
        let mut outputs = [a.cast(), b.cast(), c.cast(), d.cast(), e.cast(), f.cast(), g.cast()];
        // SAFETY: each output has room for its attribute. The driver only looks the address up.
        Driver::get()?.beside_captures(|| unsafe {
            call!(cuPointerGetAttributes(
                names.len() as u32,
                names.as_mut_ptr(),
                outputs.as_mut_ptr(),
                address as u64
            ))
        })?;
        let ([kind, gpu, is_managed, is_shareable], [id, start, len]) = (narrow, wide);
        let is_plain = is_shareable != 0 && is_managed == 0;
        let block = Self { id, start: start as usize, len: len as usize, gpu, is_plain };
        Ok(if kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 { Some(block) } else { None })
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub fn span(&self) -> GpuSpan {
        GpuSpan { gpu: self.gpu, start: self.start, len: self.len }
    }

    pub fn is_freed(&self) -> bool {
        !Self::at(self.start).is_ok_and(|now| now.is_some_and(|now| now.id == self.id))
    }

    pub(super) fn gpu(&self) -> Result<&'static Gpu> {
        Gpu::get(self.gpu)
    }

    pub fn export(&self) -> Result<Handle> {
        let mut handle = CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the output is writable, and the driver checks the address.
        self.gpu()?.enter(|| unsafe { call!(cuIpcGetMemHandle(&mut handle, self.start as u64)) })?;
        Ok(bytemuck::cast(handle.reserved))
    }

    /// Has the program's `cudaMemcpy` return only when its bytes are there, since an adapter cannot wait for them.
    pub fn make_copies_synchronous(&self) -> Result<()> {
        let (on, name) = (1u32, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        // SAFETY: the value has the attribute's type, and the driver checks the address.
        self.gpu()?.enter(|| unsafe {
            call!(cuPointerSetAttribute((&raw const on).cast(), name, self.start as u64))
        })
    }

    /// A descriptor by which another driver can use its pages, and their addresses.
    pub fn dma_buf(&self) -> Result<(Guarded<OwnedFd>, Range<usize>)> {
        let (gpu, pages, mut descriptor) = (self.gpu()?, pages_around(&self.addresses()), -1);
        if !gpu.has_dma_buf() {
            return Err(Error::misuse("CUDA offers none, which takes NVIDIA's open kernel module"));
        }
        let (output, kind) =
            ((&raw mut descriptor).cast(), CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        crate::base::sys::reserve_standard_descriptors();
        // SAFETY: this kind of handle is an `int`, and the descriptor is then new.
        gpu.enter(|| unsafe {
            call!(cuMemGetHandleForAddressRange(output, pages.start as u64, pages.len(), kind, 0))?;
            Ok((Guarded::new(OwnedFd::from_raw_fd(descriptor)), pages))
        })
    }
}

/// New memory of the library's own.
pub(crate) fn allocate(number: u32, len: usize) -> Result<Block> {
    let mut start = 0;
    // SAFETY: the output is writable.
    Gpu::get(number)?.enter(|| unsafe { call!(cuMemAlloc_v2(&mut start, len)) })?;
    Block::at(start as usize)?
        .ok_or_else(|| Error::misuse("CUDA does not know the memory that it has just given"))
}

/// Checks with the driver that these bytes are on this GPU, or with `None` on any. `len` is not 0.
pub(crate) fn locate(number: Option<i32>, start: usize, len: usize, name: &str) -> Result<GpuSpan> {
    let check = || {
        let number = number.map(Gpu::check_number).transpose()?;
        let block = Block::at(start)?.ok_or_else(|| {
            Error::misuse(format_args!(
                "CUDA has no GPU memory at {start:#x}: that is the host's, or has been freed"
            ))
        })?;
        if number.is_some_and(|number| number != block.gpu) {
            return Err(Error::misuse(format_args!("CUDA has {start:#x} on device {}", block.gpu)));
        }
        // Other kinds reserve more addresses than they have pages for.
        let room = block.addresses().end - start;
        if len > room || !block.is_plain && Block::at(start + len - 1)?.is_none() {
            return Err(Error::misuse(format_args!(
                "{len} bytes at {start:#x} run past their CUDA allocation"
            )));
        }
        Ok(GpuSpan { gpu: block.gpu()?.number, start, len })
    };
    check().map_err(|error| {
        let gpu = number.map_or("a GPU".into(), |number| format!("GPU {number}"));
        Error::misuse(format_args!("{name} cannot be on {gpu}: {error}"))
    })
}

/// The number of the GPU that has this address. `None` also without a driver.
pub(crate) fn gpu_at(address: usize) -> Option<u32> {
    Some(Block::at(address).ok()??.gpu)
}

/// The allocation that holds all of a span, if that is one which can be shared and registered.
pub(crate) fn plain_block(span: GpuSpan) -> Option<Block> {
    let holds = |block: &Block| block.is_plain && span.addresses().end <= block.addresses().end;
    Block::at(span.start).ok()?.filter(holds)
}

/// Starts a copy to the host.
///
/// # Safety
/// These bytes and as many at `into` are left to the copy until the result is gone.
pub(crate) unsafe fn start_download(span: GpuSpan, into: NonNull<u8>) -> Result<Copying> {
    // SAFETY: as the caller promises.
    unsafe {
        Gpu::get(span.gpu)?.copy(Direction::Out, into.as_ptr().expose_provenance(), span.start, span.len)
    }
}

/// Starts a copy from the host.
///
/// # Safety
/// Both ranges are left to the copy until the result is gone.
pub(crate) unsafe fn start_upload(span: GpuSpan, from: NonNull<u8>) -> Result<Copying> {
    // SAFETY: as the caller promises.
    unsafe {
        Gpu::get(span.gpu)?.copy(Direction::In, span.start, from.as_ptr().expose_provenance(), span.len)
    }
}

/// Starts a copy from an address on any GPU.
///
/// # Safety
/// Both ranges are left to the copy until the result is gone.
pub(crate) unsafe fn start_copy(span: GpuSpan, from: usize) -> Result<Copying> {
    // SAFETY: as the caller promises.
    unsafe { Gpu::get(span.gpu)?.copy(Direction::Within, span.start, from, span.len) }
}

/// Copies a span to the host, slowly.
pub(crate) fn read(span: GpuSpan, into: &mut [u8]) -> Result<()> {
    assert_eq!(into.len(), span.len);
    if into.is_empty() {
        return Ok(());
    }
    // SAFETY: the destination is borrowed until the copy has ended, and the driver checks the source.
    unsafe { start_download(span, NonNull::from(into).cast()) }?.wait()
}
