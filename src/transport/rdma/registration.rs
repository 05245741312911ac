//! One range of memory, registered on all of a node's devices.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::verbs::{Access, Domain, Region};
use crate::base::sys::locked;

pub(super) struct Devices {
    domains: Vec<Arc<Domain>>,
    /// Whether a forked child gets copies of registered pages. Otherwise it may go without them.
    pub do_forks_copy: bool,
    /// `PS_STABLE_BUFFERS`.
    pub caches: bool,
    limit: Option<u64>,
    pub registrations: AtomicU64,
    pub registered_bytes: AtomicU64,
}

/// The pages stay pinned until it is dropped.
pub(crate) struct Registration {
    addresses: Range<usize>,
    /// By device.
    pub regions: Vec<Region>,
    /// Whether the range is locked, and the lock shows that it has not been unmapped.
    is_watched: bool,
    devices: Arc<Devices>,
}

impl Devices {
    pub fn new(domains: Vec<Arc<Domain>>, do_forks_copy: bool, caches: bool) -> Arc<Self> {
        let (limit, registrations, registered_bytes) = (locked::limit(), 0.into(), 0.into());
        Arc::new(Self { domains, do_forks_copy, caches, limit, registrations, registered_bytes })
    }

    /// For memory that is known to stay mapped.
    pub fn register(self: &Arc<Self>, addresses: Range<usize>) -> Result<Registration, String> {
        let (len, bytes) = (addresses.len(), (addresses.len() * self.domains.len()) as u64);
        // The rest is for the queues of links that are yet to be made, also those of another node in this process.
        if let Some(limit) = self.limit.filter(|limit| locked::pinned_bytes() + bytes > limit / 4 * 3) {
            return Err(format!(
                "more than three quarters of the limit of locked memory, {limit} bytes, would be in use. Raise `ulimit -l`"
            ));
        }
        // SAFETY: peers may only read.
        let regions =
            self.domains.iter().map(|domain| unsafe { domain.register(addresses.clone(), Access::Read) });
        let regions = regions.collect::<io::Result<_>>().map_err(|cause| match cause.kind() {
            io::ErrorKind::OutOfMemory => locked::explain_refusal(len as u64, &cause),
            _ => format!(
                "{len} bytes at {:#x} are refused ({cause}); is that memory writable?",
                addresses.start
            ),
        })?;
        Ok(self.count(addresses, regions))
    }

    fn count(self: &Arc<Self>, addresses: Range<usize>, regions: Vec<Region>) -> Registration {
        self.registrations.fetch_add(1, Relaxed);
        self.registered_bytes.fetch_add((addresses.len() * regions.len()) as u64, Relaxed);
        Registration { addresses, regions, is_watched: false, devices: self.clone() }
    }

    /// For memory that the limit of locked memory does not count.
    pub fn register_each(
        self: &Arc<Self>,
        addresses: Range<usize>,
        register: impl Fn(&Arc<Domain>) -> io::Result<Region>,
    ) -> io::Result<Registration> {
        Ok(self.count(addresses, self.domains.iter().map(register).collect::<io::Result<_>>()?))
    }

    /// For memory that the program may free. It is refused if that would not show, unless the program has promised
    /// not to.
    pub fn register_and_watch(self: &Arc<Self>, addresses: Range<usize>) -> Result<Registration, String> {
        let mut registration = self.register(addresses.clone())?;
        registration.is_watched = !locked::is_everything_locked() && locked::lock(&addresses);
        if !registration.is_watched && !self.caches {
            return Err(format!(
                "mlock cannot mark {} bytes at {:#x}, as under mlockall or on hugetlbfs, so it would not show if they \
                 were unmapped. PS_STABLE_BUFFERS=1 promises that they are not",
                addresses.len(),
                addresses.start
            ));
        }
        Ok(registration)
    }
}

impl Registration {
    pub fn covers(&self, addresses: &Range<usize>) -> bool {
        self.addresses.start <= addresses.start && addresses.end <= self.addresses.end
    }

    /// Whether these of its addresses have been unmapped since.
    pub(super) fn is_stale_at(&self, addresses: &Range<usize>) -> bool {
        let own = addresses.start.max(self.addresses.start)..addresses.end.min(self.addresses.end);
        self.is_watched && !own.is_empty() && !locked::are_ends_locked(&own)
    }

    pub(super) fn unlock(&self, pages: &Range<usize>) {
        if self.is_watched && !pages.is_empty() {
            locked::unlock(pages);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.devices.registered_bytes.fetch_sub((self.addresses.len() * self.regions.len()) as u64, Relaxed);
    }
}
