//! The settings for values in GPU memory.

use super::reader::Reader;
use super::{parse, table};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GpuSettings {
    pub allows_ipc: bool,
    pub allows_rdma: bool,
    pub pool_bytes: u64,
    pub buffer_bytes: u64,
    pub has_stable_buffers: bool,
}

pub(super) fn read(reader: &mut Reader, has_stable_buffers: bool) -> GpuSettings {
    GpuSettings {
        allows_ipc: reader.get(table::PS_GPU_IPC, parse::boolean).unwrap_or(false),
        allows_rdma: reader.get(table::PS_GPU_RDMA, parse::boolean).unwrap_or(false),
        pool_bytes: reader.get(table::PS_GPU_POOL_BYTES, parse::bytes_or_none).unwrap_or(0),
        buffer_bytes: reader.get(table::PS_GPU_BUFFER_BYTES, parse::bytes_or_none).unwrap_or(0),
        has_stable_buffers,
    }
}
