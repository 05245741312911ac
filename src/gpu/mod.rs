//! Values in GPU memory. Only this folder calls CUDA: the others see a `GpuSpan`, and a token that says when it is ready.

mod blocks;
mod cuda;
mod deferred;
mod device_buffers;
mod downloads;
mod exports;
mod imports;
mod outgoing;
mod paths;
mod shared_blocks;
mod staging;
mod upload;

pub(crate) use cuda::span::{gpu_at, locate, plain_block};
pub(crate) use cuda::{Block, ReadyToken, ReadyTokens, SLOT_BYTES, before_shutdown};
#[cfg(feature = "tool")]
pub(crate) use cuda::{Handle, probe};
pub(crate) use deferred::{DeferredSender, DeferredSends, Sequenced};
pub(crate) use downloads::{AHEAD, Downloads, Wanted};
pub(crate) use exports::{Change, Exports};
pub(crate) use imports::{Imports, copy_between_gpus};
pub(crate) use outgoing::Outgoing;
pub(crate) use paths::Path;
pub(crate) use shared_blocks::SharedBlock;
pub(crate) use staging::{GpuMemory, Setback, read};
pub(crate) use upload::{Upload, rdma_target, write};

/// Where a GPU that is in use lies on the PCI bus.
pub(crate) fn pci_address(gpu: u32) -> Option<String> {
    cuda::Gpu::get(gpu).ok()?.pci_address()
}
