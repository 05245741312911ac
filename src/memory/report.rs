//! What a pool can say about itself.

use std::sync::atomic::Ordering::Relaxed;

use super::Pool;
use crate::cuda::PinnedPool;
use crate::status::{GpuPath, Statistics};

impl Pool {
    /// The counters of memory that do not depend on the transport.
    pub fn statistics(&self) -> Statistics {
        Statistics {
            pool_bytes: self.resident_bytes() as u64,
            pool_used_bytes: self.used_bytes() as u64,
            growths: self.growths(),
            gpu_ipc_bytes: self.gpu.tally.total(GpuPath::Ipc),
            gpu_rdma_bytes: self.gpu.tally.total(GpuPath::Rdma),
            gpu_staged_bytes: self.gpu.tally.total(GpuPath::Staged),
            gpu_pinned_bytes: PinnedPool::bytes() as u64,
            tensor_shared_bytes: self.tensors.shelved_bytes.load(Relaxed),
            tensor_copied_bytes: self.tensors.offered_bytes.load(Relaxed),
            ..Statistics::default()
        }
    }
}
