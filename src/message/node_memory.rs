//! All the memory that one node's messages use.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::error::Result;
use crate::gpu::{self, GpuMemory, SharedBlock};
use crate::memory::{Extent, GpuSpan, Pool};
use crate::transport::Registry;
use crate::wire::status::{GpuPath, Statistics};

/// A handle: its clones share everything.
#[derive(Clone)]
pub(crate) struct NodeMemory {
    pub pool: Arc<Pool>,
    pub gpu: Arc<GpuMemory>,
    /// What network adapters may use in place.
    pub registry: Arc<Registry>,
}

impl NodeMemory {
    pub fn new() -> Self {
        let registry = Arc::<Registry>::default();
        let pool = Pool::with_registrar(registry.clone());
        Self { gpu: Arc::new(GpuMemory::new(pool.clone())), pool, registry }
    }

    /// Copies bytes to the start of either kind of memory.
    ///
    /// # Safety
    /// `into` is valid, and nothing else uses those bytes during the call.
    pub unsafe fn write(&self, into: Extent, bytes: &[u8]) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { gpu::write(&self.gpu, into, bytes) }
    }

    /// Registers a program's host memory before its first transfer, if the node has an adapter that can use it in place.
    pub fn pin(&self, bytes: Extent) {
        if bytes.gpu().is_none() {
            self.registry.pin(bytes.addresses());
        }
    }

    /// Lets peers and adapters use the allocation of these bytes in place, for as long as the result lives. `None` for
    /// memory of a kind that they cannot use.
    pub fn share_gpu(&self, span: GpuSpan) -> Option<Arc<SharedBlock>> {
        let shared = self.gpu.shared.share(gpu::plain_block(span)?);
        if self.registry.has_devices() {
            self.registry.gpu.prepare(&self.gpu, &shared);
        }
        Some(shared)
    }

    /// The reasons, each given once, why values are copied although they need not be.
    pub fn take_warnings(&self) -> Vec<String> {
        self.registry.take_warning().into_iter().chain(self.gpu.take_warnings()).collect()
    }

    /// For a node that has left: ends all registrations, and gives free memory back to the kernel.
    pub fn release(&self) {
        self.gpu.shared.clear();
        self.registry.clear();
        self.pool.trim();
    }

    /// The counters of memory. The others are 0.
    pub fn statistics(&self) -> Statistics {
        let (pool, tally) = (&self.pool, &self.gpu.tally);
        Statistics {
            pool_bytes: pool.resident_bytes() as u64,
            pool_used_bytes: pool.used_bytes() as u64,
            growths: pool.growths(),
            registered_bytes: self.registry.registered_bytes(),
            registrations: self.registry.registrations(),
            gpu_ipc_bytes: tally.total(GpuPath::Ipc),
            gpu_rdma_bytes: tally.total(GpuPath::Rdma),
            gpu_staged_bytes: tally.total(GpuPath::Staged),
            gpu_pinned_bytes: GpuMemory::pinned_bytes() as u64,
            tensor_shared_bytes: pool.tensors.shared_bytes.load(Relaxed),
            tensor_copied_bytes: pool.tensors.offered_bytes.load(Relaxed),
            ..Statistics::default()
        }
    }
}
