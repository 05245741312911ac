//! Protection domains, and the memory registered in them.
//!
//! Regions have relaxed ordering, without which some processors take a device's writes at a fraction of its speed. That is
//! safe, since nothing looks at their bytes before a completion.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use super::abi::*;
use super::{Device, Object, check};

const READABLE: c_int = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
const ADVICE_BYTES: usize = 1 << 30;

pub(crate) struct Domain {
    pub(super) object: Object<Opaque>,
    pub device: Device,
}

/// What peers may do with a region, given its key.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    ReadAndWrite,
}

pub(crate) struct Region {
    pub local_key: u32,
    pub remote_key: u32,
    object: Object<ibv_mr>,
    /// That of the local key, if it is another.
    _local_object: Option<Object<ibv_mr>>,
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
        let flags = match access {
            Access::Read => READABLE,
            Access::ReadAndWrite => READABLE | IBV_ACCESS_REMOTE_WRITE,
        };
        // SAFETY: as the caller promises.
        unsafe { self.register_with(addresses, flags) }
    }

    /// Lets peers read whatever is mapped at these addresses at the time. Nothing is pinned.
    pub fn register_on_demand(self: &Arc<Self>, addresses: Range<usize>) -> io::Result<Region> {
        // A device faults a writable region's pages in for writing even when they are read, which read-only memory refuses.
        // SAFETY: peers may only read.
        let (remote, local) = unsafe {
            let register = |access| self.register_with(addresses.clone(), access | IBV_ACCESS_ON_DEMAND);
            (register(IBV_ACCESS_REMOTE_READ)?, register(IBV_ACCESS_LOCAL_WRITE)?)
        };
        // The first may be refused without harm. The second finds memory that no device can fault in.
        let _ = self.prefetch(&local, &addresses, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE);
        self.prefetch(&remote, &addresses, IBV_ADVISE_MR_ADVICE_PREFETCH)?;
        Ok(Region { local_key: local.local_key, _local_object: Some(local.object), ..remote })
    }

    /// Has the kernel map the pages for the device now, if it can, since a fault stops a queue pair for long.
    fn prefetch(&self, region: &Region, addresses: &Range<usize>, advice: c_int) -> io::Result<()> {
        // SAFETY: that is the field's type.
        let Some(advise) = (unsafe { self.device.extended_operation::<AdviseMr>(WORDS_FROM_ADVISE_MR) })
        else {
            return Ok(());
        };
        addresses.clone().step_by(ADVICE_BYTES).try_for_each(|start| {
            let length = (addresses.end - start).min(ADVICE_BYTES) as u32;
            let mut part = ibv_sge { addr: start as u64, length, lkey: region.local_key };
            // SAFETY: the advice changes no contents, and the kernel checks its addresses.
            match unsafe { advise(self.object.raw(), advice, IBV_ADVISE_MR_FLAG_FLUSH, &mut part, 1) } {
                libc::EOPNOTSUPP => Ok(()),
                status => check("ibv_advise_mr", status),
            }
        })
    }

    /// # Safety
    /// As for `register`.
    unsafe fn register_with(self: &Arc<Self>, addresses: Range<usize>, flags: c_int) -> io::Result<Region> {
        if addresses.len() as u64 > self.device.max_region_bytes() {
            return Err(io::Error::other(format!(
                "its regions have at most {} bytes",
                self.device.max_region_bytes()
            )));
        }
        let (library, start) = (self.device.library, std::ptr::with_exposed_provenance_mut(addresses.start));
        // SAFETY: the kernel checks the addresses.
        unsafe {
            let (domain, len) = (self.object.raw(), addresses.len());
            let raw = match library.ibv_reg_mr_iova2 {
                Some(register) => {
                    register(domain, start, len, addresses.start as u64, flags | IBV_ACCESS_RELAXED_ORDERING)
                }
                None => (library.ibv_reg_mr)(domain, start, len, flags),
            };
            self.keep("ibv_reg_mr", raw)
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
        let (start, flags) = (addresses.start as u64, READABLE | IBV_ACCESS_RELAXED_ORDERING);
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
            let object = Object::new(verb, raw, self.device.library.ibv_dereg_mr)?;
            Ok(Region {
                local_key: (*raw).lkey,
                remote_key: (*raw).rkey,
                object,
                _local_object: None,
                _domain: self.clone(),
            })
        }
    }
}
