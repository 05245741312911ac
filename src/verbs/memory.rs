//! Protection domains, and the memory registered in them.

use std::io;
use std::ops::Range;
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
        // SAFETY: the kernel checks the addresses, and the domain is kept for longer.
        unsafe {
            let raw = (library.ibv_reg_mr)(self.object.raw(), start, addresses.len(), flags);
            let _object = Object::new("ibv_reg_mr", raw, library.ibv_dereg_mr)?;
            Ok(Region { local_key: (*raw).lkey, remote_key: (*raw).rkey, _object, _domain: self.clone() })
        }
    }
}
