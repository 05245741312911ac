//! The memory that RDMA devices may use in place. A registration is of pages, not of addresses, so one of a program's
//! memory is checked at each use.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use super::gpu::GpuRegistry;
use super::registration::{Devices, Registration};
use super::verbs::Domain;
use crate::base::sync::Mutex;
use crate::base::sys::locked::{pages_around, pages_within};
use crate::memory::Registrar;

#[derive(Clone)]
struct Entry {
    end: usize,
    /// Whether the library has mapped it.
    is_own: bool,
    /// `None` before there are devices, and if they have refused it.
    registration: Option<Arc<Registration>>,
}

impl Entry {
    fn is_stale_at(&self, addresses: &Range<usize>) -> bool {
        self.registration.as_ref().is_some_and(|registration| registration.is_stale_at(addresses))
    }
}

/// By start. They do not overlap.
type Entries = BTreeMap<usize, Entry>;

/// The entries of every node in this process that has devices. Held while a program's memory is registered, and taken
/// before any of them.
static ALL_ENTRIES: Mutex<Vec<Weak<Mutex<Entries>>>> = Mutex::new(Vec::new());
/// Whether that list has ever had a node.
static HAS_ANY_DEVICES: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub(crate) struct Registry {
    entries: Arc<Mutex<Entries>>,
    devices: OnceLock<Arc<Devices>>,
    pub gpu: GpuRegistry,
    /// The first refusal, and whether it has been told.
    refusal: OnceLock<Mutex<Option<String>>>,
}

fn overlapping(entries: &Entries, addresses: &Range<usize>) -> Vec<(usize, Entry)> {
    let earlier = entries.range(..addresses.end).rev().take_while(|(_, entry)| entry.end > addresses.start);
    earlier.map(|(&start, entry)| (start, entry.clone())).collect()
}

/// Removes these addresses, and keeps what lies beside them.
fn cut_out(entries: &mut Entries, addresses: &Range<usize>) {
    for (start, entry) in overlapping(entries, addresses) {
        entries.remove(&start);
        if start < addresses.start {
            entries.insert(start, Entry { end: addresses.start, ..entry.clone() });
        }
        if entry.end > addresses.end {
            entries.insert(addresses.end, entry);
        }
    }
}

/// Removes these addresses from the entries of a program's memory, and takes their locks off.
fn unpin(entries: &mut Entries, addresses: &Range<usize>) {
    for (start, entry) in overlapping(entries, addresses).into_iter().filter(|(_, entry)| !entry.is_own) {
        let shared = start.max(addresses.start)..entry.end.min(addresses.end);
        cut_out(entries, &shared);
        if let Some(registration) = entry.registration {
            registration.unlock(&pages_within(&shared));
        }
    }
}

/// Removes the entries that have been unmapped, if they share a page with these addresses.
fn drop_stale(entries: &mut Entries, addresses: &Range<usize>) {
    let pages = pages_around(addresses);
    for (start, entry) in overlapping(entries, &pages) {
        let shared = start.max(pages.start)..entry.end.min(pages.end);
        if entry.is_stale_at(&shared) || entry.is_stale_at(&(start..entry.end)) {
            entries.remove(&start);
        }
    }
}

impl Registry {
    /// Registers what has been pinned so far, and from now on all that is.
    pub fn open(&self, domains: Vec<Arc<Domain>>, do_forks_copy: bool, caches: bool) {
        let mut all = ALL_ENTRIES.lock();
        all.retain(|entries| entries.strong_count() > 0);
        all.push(Arc::downgrade(&self.entries));
        HAS_ANY_DEVICES.store(true, Relaxed);
        self.gpu.open(self.devices.get_or_init(|| Devices::new(domains, do_forks_copy, caches)));
        let pinned = std::mem::take(&mut *self.entries.lock());
        pinned.into_iter().for_each(|(start, entry)| self.enter(&all, start..entry.end));
    }

    /// Whether the pool's blocks can be registered. Their headers must stay visible to a forked child.
    pub fn takes_blocks(&self) -> bool {
        self.devices.get().is_some_and(|devices| devices.do_forks_copy)
    }

    /// Registers a program's memory, in place of what was known of it.
    fn enter(&self, all: &[Weak<Mutex<Entries>>], addresses: Range<usize>) {
        // The new lock must not vouch for an older registration of pages that have gone.
        all.iter().filter_map(Weak::upgrade).for_each(|entries| drop_stale(&mut entries.lock(), &addresses));
        cut_out(&mut self.entries.lock(), &addresses);
        let registration = self.devices.get().and_then(|devices| {
            // Where a child must go without registered pages, it must not lose its neighbours' bytes with them.
            let inner = if devices.do_forks_copy { addresses.clone() } else { pages_within(&addresses) };
            if inner.is_empty() {
                return None;
            }
            devices.register_and_watch(inner).map(Arc::new).map_err(|why| self.complain(why)).ok()
        });
        let mut entries = self.entries.lock();
        cut_out(&mut entries, &addresses);
        entries.insert(addresses.start, Entry { end: addresses.end, is_own: false, registration });
    }

    /// Why something could not be registered, once.
    pub fn take_warning(&self) -> Option<String> {
        let why = self.refusal.get()?.lock().take()?;
        Some(format!(
            "some large values will be copied for RDMA, since their memory cannot be registered: {why}"
        ))
    }

    pub fn has_devices(&self) -> bool {
        self.devices.get().is_some()
    }

    fn devices(&self) -> Result<&Arc<Devices>, String> {
        self.devices.get().ok_or_else(|| "there is no device".into())
    }

    /// Registers memory of the library's own, which stays mapped for as long as this exists.
    pub fn register_own(&self, addresses: Range<usize>) -> Result<Arc<Registration>, String> {
        self.devices()?.register(addresses).map(Arc::new)
    }

    /// Registers a program's memory afresh, since a lock that the program has put on new pages would pass for ours.
    pub fn pin(&self, addresses: Range<usize>) {
        if !addresses.is_empty() && self.look_up(&addresses).is_none_or(|entry| !entry.is_own) {
            self.enter(&ALL_ENTRIES.lock(), addresses);
        }
    }

    /// Undoes `pin`. Transfers that are under way keep the pages until they end.
    pub fn unpin(&self, addresses: Range<usize>) {
        unpin(&mut self.entries.lock(), &addresses);
    }

    /// The entry that holds all these addresses, unless its pages have gone.
    fn look_up(&self, addresses: &Range<usize>) -> Option<Entry> {
        let mut entries = self.entries.lock();
        let (&start, entry) =
            entries.range(..=addresses.start).next_back().filter(|(_, entry)| entry.end >= addresses.end)?;
        if entry.is_stale_at(addresses) {
            entries.remove(&start);
            return None;
        }
        let registration = entry.registration.clone().filter(|registration| registration.covers(addresses));
        Some(Entry { registration, ..*entry })
    }

    /// The registration of these bytes, if they have one or may get one.
    pub fn find(&self, addresses: Range<usize>) -> Option<Arc<Registration>> {
        if let Some(entry) = self.look_up(&addresses) {
            return entry.registration;
        }
        self.devices.get().filter(|devices| devices.caches)?;
        let (all, mut entries) = (ALL_ENTRIES.lock(), self.entries.lock());
        drop_stale(&mut entries, &addresses);
        // Slices of one array grow into one range, so that they do not displace each other in turn.
        let others =
            overlapping(&entries, &addresses).into_iter().filter(|(_, entry)| entry.registration.is_some());
        let whole = others.fold(addresses.clone(), |whole, (start, entry)| {
            whole.start.min(start)..whole.end.max(entry.end)
        });
        drop(entries);
        self.enter(&all, whole);
        self.look_up(&addresses)?.registration
    }

    /// Lets go of every page, for a node that has left.
    pub fn clear(&self) {
        self.unpin(0..usize::MAX);
        self.entries.lock().clear();
        self.gpu.clear();
    }

    pub fn registrations(&self) -> u64 {
        self.devices.get().map_or(0, |devices| devices.registrations.load(Relaxed))
    }

    pub fn registered_bytes(&self) -> u64 {
        self.devices.get().map_or(0, |devices| devices.registered_bytes.load(Relaxed))
    }
}

impl Registrar for Registry {
    fn complain(&self, why: String) {
        self.refusal.get_or_init(|| Mutex::new(Some(why)));
    }

    fn adopt(&self, addresses: Range<usize>) -> Result<(), String> {
        let registration = Some(self.register_own(addresses.clone())?);
        let mut entries = self.entries.lock();
        cut_out(&mut entries, &addresses);
        entries.insert(addresses.start, Entry { end: addresses.end, is_own: true, registration });
        Ok(())
    }

    fn disown(&self, addresses: Range<usize>) {
        cut_out(&mut self.entries.lock(), &addresses);
        self.forget(addresses);
    }

    fn is_busy(&self) -> bool {
        HAS_ANY_DEVICES.load(Relaxed) && ALL_ENTRIES.try_lock().is_none()
    }

    fn forget(&self, addresses: Range<usize>) {
        if HAS_ANY_DEVICES.load(Relaxed) {
            for entries in ALL_ENTRIES.lock().iter().filter_map(Weak::upgrade) {
                unpin(&mut entries.lock(), &addresses);
            }
        }
    }

    fn pin(&self, addresses: Range<usize>) {
        Registry::pin(self, addresses);
    }

    fn unpin(&self, addresses: Range<usize>) {
        Registry::unpin(self, addresses);
    }
}
