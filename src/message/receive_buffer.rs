//! Memory of a server's own, into which pushed values go.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::node_memory::NodeMemory;
use crate::base::error::Result;
use crate::gpu::{ReadyToken, SharedBlock};
use crate::memory::Extent;

/// One registered buffer.
pub(crate) struct ReceiveBuffer {
    pub bytes: Extent,
    /// Its allocation on a GPU. Before the owner, which may free that.
    shared: OnceLock<Option<Arc<SharedBlock>>>,
    /// Dropping it runs the program's code, so never drop the last count of a buffer under a lock.
    pub owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the constructor's promise does not depend on the thread, and `Usage` orders the writers.
unsafe impl Send for ReceiveBuffer {}
// SAFETY: sharing it gives out only addresses, and `Usage` orders the writers.
unsafe impl Sync for ReceiveBuffer {}

impl ReceiveBuffer {
    /// # Safety
    /// The bytes stay writable until `owner` is dropped.
    pub unsafe fn new(bytes: Extent, owner: Box<dyn Any + Send + Sync>) -> Arc<Self> {
        Arc::new(Self { bytes, shared: OnceLock::new(), owner })
    }

    pub fn addresses(&self) -> Range<usize> {
        self.bytes.addresses()
    }

    /// Gets one that is on a GPU ready for pushes, which may then arrive in place.
    pub fn prepare(&self, memory: &NodeMemory) -> Result<()> {
        self.shared.get_or_init(|| memory.share_gpu(self.bytes.gpu()?));
        self.await_default_streams()
    }

    /// For one on a GPU: what completes once the calling thread's `cudaMemcpy` or `cudaMemset` has finished with it.
    pub fn after_default_streams(&self) -> Result<Option<ReadyToken>> {
        ReadyToken::of_array(None, self.bytes.gpu())
    }

    pub fn await_default_streams(&self) -> Result<()> {
        self.after_default_streams()?.map_or(Ok(()), ReadyToken::wait)
    }
}
