//! One range of memory, registered on all of a node's devices.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::verbs::{Access, Domain, Region};
use crate::base::sys::locked;

pub(super) const FORKS_OMIT_PAGES: &str =
    "a forked child would lose registered pages. To keep them takes Linux 5.13 and rdma-core 35";

/// The part of the locked memory that the registrations of all the process's nodes have.
static PINNED_BYTES: AtomicU64 = AtomicU64::new(0);

pub(super) struct Devices {
    domains: Vec<Arc<Domain>>,
    /// Whether a forked child gets copies of registered pages. Otherwise it may go without them.
    pub do_forks_copy: bool,
    /// Whether all can use memory that is not pinned, and may.
    pub page_on_demand: bool,
    /// How much registrations may pin. The rest of the limit is for links, also those that are yet to be made.
    allowance: u64,
    pub registrations: AtomicU64,
    pub registered_bytes: AtomicU64,
}

/// The pages stay pinned until it is dropped, unless the devices page on demand.
pub(crate) struct Registration {
    addresses: Range<usize>,
    /// By device.
    pub regions: Vec<Region>,
    /// What it adds to `PINNED_BYTES`.
    pinned_bytes: u64,
    devices: Arc<Devices>,
}

impl Devices {
    pub fn new(
        domains: Vec<Arc<Domain>>,
        do_forks_copy: bool,
        allows_on_demand: bool,
        allowance: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            page_on_demand: allows_on_demand && domains.iter().all(|domain| domain.device.pages_on_demand()),
            domains,
            do_forks_copy,
            allowance,
            registrations: 0.into(),
            registered_bytes: 0.into(),
        })
    }

    /// Whether so many bytes could be pinned once `freed` others have been let go of.
    pub fn has_room_for(&self, len: usize, freed: usize) -> bool {
        PINNED_BYTES.load(Relaxed) + (len.saturating_sub(freed) * self.domains.len()) as u64 <= self.allowance
    }

    /// Pins the pages that are at these addresses now.
    pub fn register(self: &Arc<Self>, addresses: Range<usize>) -> Result<Registration, String> {
        let (len, bytes) = (addresses.len(), (addresses.len() * self.domains.len()) as u64);
        if !self.has_room_for(len, 0) {
            return Err(format!(
                "the limit of locked memory leaves {} bytes for values. Raise `ulimit -l`",
                self.allowance
            ));
        }
        // SAFETY: peers may only read.
        let register = |domain: &Arc<Domain>| unsafe { domain.register(addresses.clone(), Access::Read) };
        let mut registration =
            self.register_each(addresses.clone(), register).map_err(|cause| match cause.kind() {
                io::ErrorKind::OutOfMemory => locked::explain_refusal(len as u64, &cause),
                _ => format!(
                    "{len} bytes at {:#x} are refused ({cause}); is that memory writable?",
                    addresses.start
                ),
            })?;
        registration.pinned_bytes = bytes;
        PINNED_BYTES.fetch_add(bytes, Relaxed);
        Ok(registration)
    }

    /// Has the devices use whatever is mapped at these addresses at each access, if they all can.
    pub fn register_on_demand(self: &Arc<Self>, addresses: Range<usize>) -> Option<Registration> {
        let register = |domain: &Arc<Domain>| domain.register_on_demand(addresses.clone());
        self.page_on_demand.then(|| self.register_each(addresses.clone(), register).ok())?
    }

    /// For memory that the limit of locked memory does not count.
    pub fn register_each(
        self: &Arc<Self>,
        addresses: Range<usize>,
        register: impl Fn(&Arc<Domain>) -> io::Result<Region>,
    ) -> io::Result<Registration> {
        let regions: Vec<_> = self.domains.iter().map(register).collect::<io::Result<_>>()?;
        self.registrations.fetch_add(1, Relaxed);
        self.registered_bytes.fetch_add((addresses.len() * regions.len()) as u64, Relaxed);
        Ok(Registration { addresses, regions, pinned_bytes: 0, devices: self.clone() })
    }
}

impl Registration {
    pub fn covers(&self, addresses: &Range<usize>) -> bool {
        self.addresses.start <= addresses.start && addresses.end <= self.addresses.end
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        PINNED_BYTES.fetch_sub(self.pinned_bytes, Relaxed);
        self.devices.registered_bytes.fetch_sub((self.addresses.len() * self.regions.len()) as u64, Relaxed);
    }
}
