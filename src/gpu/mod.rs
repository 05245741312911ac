//! Values in GPU memory. Only this folder calls CUDA: the others see a `GpuSpan`, and a token that says when it is ready.

mod blocks;
pub(crate) mod cuda;
mod deferred;
mod downloads;
mod imports;
mod paths;
mod staging;
mod upload;

pub(crate) use blocks::Blocks;
#[cfg(feature = "tool")]
pub(crate) use cuda::probe;
pub(crate) use cuda::span::{gpu_at, locate, plain_block, start_copy};
pub(crate) use cuda::{Block, Handle, ReadyToken, ReadyTokens, SLOT_BYTES};
pub(crate) use cuda::{ReadyToken as Event, ReadyTokens as Events};
pub(crate) use deferred::{DeferredSender, DeferredSends, Sequenced};
pub(crate) use downloads::{AHEAD, Downloads, Wanted};
pub(crate) use imports::{Import, Imports, MAX_EXPORTS};
pub(crate) use paths::Path;
pub(crate) use staging::{GpuMemory, Setback, read};
pub(crate) use upload::{Upload, write};
