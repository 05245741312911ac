//! The GPU memory that RDMA devices may use in place.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use super::registration::{Devices, Registration};
use super::verbs::{Access, Domain};
use crate::base::sync::Mutex;
use crate::gpu::{self, Block, Blocks, GpuMemory, Path, Setback};
use crate::memory::{Extent, GpuSpan};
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
    /// The program's allocations. `None` for one that the adapters have refused.
    blocks: Mutex<Blocks<Option<Arc<Registration>>>>,
    /// That of the pinned bounce buffers, once it has been tried. The inner `None` is a refusal.
    bounce_buffers: Mutex<Option<Option<Arc<Registration>>>>,
}

impl GpuRegistry {
    pub(super) fn open(&self, devices: &Arc<Devices>) {
        self.devices.get_or_init(|| devices.clone());
    }

    /// Registers an allocation, and says by which means. It is not entered here.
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

    /// The registration of these bytes, or why they are staged. Their whole allocation is registered, once.
    pub fn find(&self, memory: &GpuMemory, span: GpuSpan) -> Result<Arc<Registration>, Path> {
        if !memory.settings().allows_rdma {
            return Err(Path::SwitchedOff);
        }
        let block = gpu::plain_block(span).ok_or(Path::Allocator)?;
        let mut blocks = self.blocks.lock();
        if let Some(known) = blocks.get(&block) {
            return known.clone().ok_or(Path::Refused);
        }
        blocks.remove_under(&block, drop);
        let registered = self.register(&block).map_err(|why| memory.complain(Setback::Rdma, why));
        let registration = registered.ok().map(|(registration, _)| Arc::new(registration));
        blocks.insert(block, registration).clone().ok_or(Path::Refused)
    }

    /// Lets the peer read values, or returns `None` to have them sent in frames. Counts their path.
    pub(super) fn expose(&self, memory: &GpuMemory, span: GpuSpan) -> Option<Readable> {
        let registered = self.find(memory, span);
        memory.tally.count(registered.as_ref().map_or_else(|&why| why, |_| Path::Rdma), span.len);
        let registration = registered.ok()?;
        let address = Extent::Gpu(span).addresses().start;
        Some(Readable { lease: Some(registration.clone()), registration, address })
    }

    /// The path of values that are bound for these bytes, and the registration of the memory that they are read into.
    pub(super) fn plan(&self, memory: &GpuMemory, span: GpuSpan) -> (Option<Arc<Registration>>, Path) {
        match self.find(memory, span) {
            Ok(registration) => (Some(registration), Path::Rdma),
            Err(why) => (self.find_bounce_buffers(memory, span.gpu), why),
        }
    }

    /// The registration by which adapters read straight into pinned bounce buffers.
    fn find_bounce_buffers(&self, memory: &GpuMemory, gpu: u32) -> Option<Arc<Registration>> {
        let register = || self.devices.get()?.register(memory.pinned_addresses(gpu)?).ok().map(Arc::new);
        self.bounce_buffers.lock().get_or_insert_with(register).clone()
    }

    /// Ends the registrations of memory that the program has freed, since they keep its pages.
    pub fn forget_freed(&self) {
        self.blocks.lock().remove_freed(drop);
    }

    pub(super) fn clear(&self) {
        *self.blocks.lock() = Blocks::default();
        self.bounce_buffers.lock().take();
    }
}
