//! The GPU memory that RDMA devices may use in place.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use super::registration::{Devices, Registration};
use super::verbs::{Access, Domain};
use crate::base::sync::Mutex;
use crate::gpu::{self, Block, GpuMemory, Outgoing, Path, Setback, SharedBlock};
use crate::memory::GpuSpan;
use crate::transport::Lease;

/// Values on a GPU that the peer may read.
pub(super) struct Readable {
    pub registration: Arc<Registration>,
    /// Where they lie within it.
    pub address: usize,
    /// Keeps them there.
    pub lease: Lease,
}

#[derive(Default)]
pub(crate) struct GpuRegistry {
    devices: OnceLock<Arc<Devices>>,
    /// That of the pinned bounce buffers, once it has been tried. The inner `None` is a refusal.
    bounce_buffers: Mutex<Option<Option<Arc<Registration>>>>,
}

fn check_allowed(memory: &GpuMemory) -> Result<(), Path> {
    if memory.settings().allows_rdma { Ok(()) } else { Err(Path::SwitchedOff) }
}

impl GpuRegistry {
    pub(super) fn open(&self, devices: &Arc<Devices>) {
        self.devices.get_or_init(|| devices.clone());
    }

    /// Registers an allocation, and says by which means.
    pub fn register(&self, block: &Block) -> Result<(Registration, &'static str), String> {
        let devices = self.devices.get().ok_or("there is no device")?;
        block.make_copies_synchronous().map_err(|error| error.to_string())?;
        let in_words = |cause: io::Error| cause.to_string();
        let by_dma_buf =
            block.dma_buf().map_err(|error| error.to_string()).and_then(|(descriptor, pages)| {
                let register =
                    |domain: &Arc<Domain>| domain.register_dma_buf(descriptor.as_fd(), pages.clone());
                devices.register_each(block.addresses(), register).map_err(in_words)
            });
        by_dma_buf.map(|registration| (registration, "dma-buf")).or_else(|first| {
            // SAFETY: peers may only read.
            let by_address = devices.register_each(block.addresses(), |domain| unsafe {
                domain.register(block.addresses(), Access::Read)
            });
            by_address.map(|registration| (registration, "peer memory")).map_err(|second| {
                format!("dma-buf: {first}; peer memory, which takes the module nvidia-peermem: {second}")
            })
        })
    }

    /// The registration of an allocation, which is made once, or why values in it are staged.
    fn find(&self, memory: &GpuMemory, shared: &SharedBlock) -> Result<Arc<Registration>, Path> {
        let register =
            || self.register(&shared.block).map_err(|why| memory.complain(Setback::Rdma, why)).ok();
        shared.registration(|| Some(register()?.0)).ok_or(Path::Refused)
    }

    /// Registers an allocation before its first transfer, which counts why if it is refused.
    pub fn prepare(&self, memory: &GpuMemory, shared: &SharedBlock) {
        if check_allowed(memory).is_ok() {
            let _ = self.find(memory, shared);
        }
    }

    /// Lets the peer read values, or returns `None` to have them sent in frames. Counts their path.
    pub(super) fn expose(&self, memory: &GpuMemory, span: GpuSpan) -> Option<Readable> {
        let outgoing = check_allowed(memory)
            .and_then(|()| Outgoing::new(memory, span, |shared| self.find(memory, shared)));
        let Outgoing { access: registration, address, is_copy, lease } =
            outgoing.map_err(|why| memory.tally.count(why, span.len)).ok()?;
        memory.tally.count(if is_copy { Path::RdmaBuffered } else { Path::Rdma }, span.len);
        Some(Readable { registration, address, lease: Some(lease) })
    }

    /// The path of values that are bound for these bytes, and the registration of the memory that they are read into.
    pub(super) fn plan(&self, memory: &GpuMemory, span: GpuSpan) -> (Option<Arc<Registration>>, Path) {
        let direct = || {
            check_allowed(memory)?;
            let (shared, path) = gpu::rdma_target(memory, span)?;
            Ok((Some(self.find(memory, &shared)?), path))
        };
        direct().unwrap_or_else(|why| (self.find_bounce_buffers(memory, span.gpu), why))
    }

    /// The registration by which adapters read straight into pinned bounce buffers.
    fn find_bounce_buffers(&self, memory: &GpuMemory, gpu: u32) -> Option<Arc<Registration>> {
        let register = || self.devices.get()?.register(memory.pinned_addresses(gpu)?).ok().map(Arc::new);
        self.bounce_buffers.lock().get_or_insert_with(register).clone()
    }

    pub(super) fn clear(&self) {
        self.bounce_buffers.lock().take();
    }
}
