//! CUDA's driver API behind types that own their objects. The driver is loaded by the first call that names a GPU.
//!
//! A process has one driver, so what is opened here is shared by its nodes, and stays until it ends: freeing pinned
//! memory would wait for all of the program's kernels.

mod default_streams;
mod driver;
mod events;
mod flush;
mod gpu;
mod ipc;
mod pinned;
mod shutdown;
pub(super) mod span;
mod token;

#[cfg(feature = "tool")]
pub(crate) mod probe;

pub(crate) use gpu::{Copying, Gpu};
pub(crate) use ipc::Mapping;
pub(crate) use pinned::{PinnedPool, PinnedSlot, SLOT_BYTES};
pub(crate) use shutdown::{before_shutdown, unless_shut_down};
pub(crate) use span::{Block, Handle};
pub(crate) use token::{ReadyToken, ReadyTokens};
