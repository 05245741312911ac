//! Protection domains, and the memory registered in them.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use super::abi::*;
use super::{Device, Object};

pub(crate) struct Domain {
    pub(super) object: Object<Opaque>,
    pub device: Device,
}

/// What peers may do with a region, given its key.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Nothing,
    Read,
    ReadAndWrite,
}

pub(crate) struct Region {
    pub local_key: u32,
    pub remote_key: u32,
    _object: Object<ibv_mr>,
    _domain: Arc<Domain>,
}

impl Domain {
    pub fn new(device: Device) -> io::Result<Arc<Self>> {
        let library = device.library;
        // SAFETY: the context is open, and is kept for longer.
        let object = unsafe {
            Object::new("ibv_alloc_pd", (library.ibv_alloc_pd)(device.context.raw()), library.ibv_dealloc_pd)
        }?;
        Ok(Arc::new(Self { object, device }))
    }

    /// Pins the pages that are at these addresses now. The device keeps using those, whatever is mapped later.
    ///
    /// # Safety
    /// If peers may write, nothing relies on these bytes.
    pub unsafe fn register(self: &Arc<Self>, addresses: Range<usize>, access: Access) -> io::Result<Region> {
        let flags = IBV_ACCESS_LOCAL_WRITE
            | match access {
                Access::Nothing => 0,
                Access::Read => IBV_ACCESS_REMOTE_READ,
                Access::ReadAndWrite => IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
            };
        if addresses.len() as u64 > self.device.max_region_bytes() {
            return Err(io::Error::other(format!(
                "its regions have at most {} bytes",
                self.device.max_region_bytes()
            )));
        }
        let (library, start) = (self.device.library, std::ptr::with_exposed_provenance_mut(addresses.start));
        // SAFETY: the kernel checks the addresses.
        unsafe {
            self.keep("ibv_reg_mr", (library.ibv_reg_mr)(self.object.raw(), start, addresses.len(), flags))
        }
    }

    /// Registers the pages of another device, for peers to read. Work names them by `addresses`.
    pub fn register_dma_buf(
        self: &Arc<Self>,
        pages: BorrowedFd<'_>,
        addresses: Range<usize>,
    ) -> io::Result<Region> {
        let register = self.device.library.ibv_reg_dmabuf_mr;
        let register = register.ok_or_else(|| io::Error::other("libibverbs is older than rdma-core 34"))?;
        let (start, flags) = (addresses.start as u64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
        // SAFETY: the kernel checks the descriptor and its length, and keeps the pages by itself.
        unsafe {
            let raw = register(self.object.raw(), 0, addresses.len(), start, pages.as_raw_fd(), flags);
            self.keep("ibv_reg_dmabuf_mr", raw)
        }
    }

    /// # Safety
    /// `raw` is what `verb` has just returned for this domain.
    unsafe fn keep(self: &Arc<Self>, verb: &str, raw: *mut ibv_mr) -> io::Result<Region> {
        // SAFETY: as the caller promises, and the domain is kept for longer.
        unsafe {
            let _object = Object::new(verb, raw, self.device.library.ibv_dereg_mr)?;
            Ok(Region { local_key: (*raw).lkey, remote_key: (*raw).rkey, _object, _domain: self.clone() })
        }
    }
}
