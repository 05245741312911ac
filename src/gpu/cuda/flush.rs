//! Whether a GPU must be told to take in what an adapter has written to it.
//!
//! An adapter reports a transfer to the host's memory, which can overtake its writes to the GPU's.

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::{
    CUGPUDirectRDMAWritesOrdering as Ordering, CUflushGPUDirectRDMAWritesOptions as Options,
    CUflushGPUDirectRDMAWritesScope as Scope, CUflushGPUDirectRDMAWritesTarget as Target,
};

use super::driver::call;
use crate::base::error::Result;

/// NCCL flushes on every GPU before this compute capability, whatever order the driver reports.
const HOPPER: i32 = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flush {
    Unneeded,
    ByDriver,
    /// It is needed, and the driver has none.
    Missing,
}

impl Flush {
    pub fn of(attribute: impl Fn(CUdevice_attribute) -> i32) -> Self {
        let ordering = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
        let options = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
        if ordering >= Ordering::CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES as i32 {
            Self::Unneeded
        } else if options & Options::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST as i32 != 0 {
            Self::ByDriver
        } else if ordering >= Ordering::CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER as i32
            && attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= HOPPER
        {
            Self::Unneeded
        } else {
            Self::Missing
        }
    }
}

/// For the current context. The driver skips a flush whose scope the device covers by itself, so this has the widest.
pub(super) fn flush() -> Result<()> {
    let (target, scope) = (
        Target::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
        Scope::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES,
    );
    // SAFETY: it takes no memory.
    unsafe { call!(cuFlushGPUDirectRDMAWrites(target, scope)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_gpu_that_orders_writes_by_itself_goes_without() {
        for (major, ordering, options, expected) in [
            (7, 0, 1, Flush::ByDriver),
            (8, 100, 3, Flush::ByDriver),
            (9, 100, 1, Flush::ByDriver),
            (9, 200, 1, Flush::Unneeded),
            (9, 100, 0, Flush::Unneeded),
            (9, 0, 0, Flush::Missing),
            (8, 100, 2, Flush::Missing),
        ] {
            let flush = Flush::of(|attribute| match attribute {
                CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => major,
                CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING => ordering,
                _ => options,
            });
            assert_eq!(flush, expected, "capability {major}, ordering {ordering}, options {options}");
        }
    }
}
