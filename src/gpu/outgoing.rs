//! Where a peer fetches values that are on a GPU: in place if their allocation is shared, or else from a copy.

use std::any::Any;
use std::sync::Arc;

use super::cuda::{Copying, span};
use super::paths::Path;
use super::shared_blocks::SharedBlock;
use super::staging::GpuMemory;
use crate::memory::GpuSpan;

pub(crate) struct Outgoing<T> {
    /// By which the peer reaches their allocation.
    pub access: T,
    pub address: usize,
    pub is_copy: bool,
    /// Keeps them there, and their allocation shared.
    pub lease: Arc<dyn Any + Send + Sync>,
}

impl<T> Outgoing<T> {
    /// `open` lets the peer reach an allocation. The error says why the values are to be staged.
    pub fn new(
        memory: &GpuMemory,
        vals: GpuSpan,
        open: impl FnOnce(&Arc<SharedBlock>) -> Result<T, Path>,
    ) -> Result<Self, Path> {
        if let Some(shared) = memory.in_place(vals) {
            return Ok(Self { access: open(&shared)?, address: vals.start, is_copy: false, lease: shared });
        }
        let (shared, buffer) = memory.device_buffer(vals.gpu, vals.len).ok_or(Path::NoBuffer)?;
        let access = open(&shared)?;
        // SAFETY: the buffer has just been taken, and the values are only read.
        let copied = unsafe { span::start_copy(buffer.span, vals.start) }.and_then(Copying::wait);
        // Staging then meets the driver's error too, and reports it.
        copied.or(Err(Path::Refused))?;
        Ok(Self { access, address: buffer.span.start, is_copy: true, lease: buffer.ticket })
    }
}
