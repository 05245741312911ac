//! The memory that a node's RDMA devices may use in place.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::cache::{Cache, Origin, Policy};
use super::gpu::GpuRegistry;
use super::registration::{Devices, Registration};
use crate::base::sync::{Mutex, wait_until};
use crate::base::sys::Birth;
use crate::memory::Registrar;

/// The caches of every node in this process that has devices. It is locked before any of them.
static ALL_CACHES: Mutex<Vec<(Birth, Weak<Mutex<Cache>>)>> = Mutex::new(Vec::new());
/// Whether that list has ever had a node.
static HAS_ANY_DEVICES: AtomicBool = AtomicBool::new(false);
/// How long a fork waits for a cache that is in use.
const FORK_WAIT: Duration = Duration::from_millis(20);

/// Leaves out those that a forked child has inherited, which may be locked for ever.
fn own_caches(all: &[(Birth, Weak<Mutex<Cache>>)]) -> impl Iterator<Item = Arc<Mutex<Cache>>> {
    all.iter().filter(|(birth, _)| !birth.is_inherited()).filter_map(|(_, cache)| cache.upgrade())
}

extern "C" fn prepare_fork() {
    let prepare = |cache: Arc<Mutex<Cache>>| cache.try_lock().map(|mut cache| cache.prepare_fork()).is_some();
    wait_until(Some(FORK_WAIT), || ALL_CACHES.try_lock().is_some_and(|all| own_caches(&all).all(prepare)));
}

#[derive(Default)]
pub(crate) struct Registry {
    cache: Arc<Mutex<Cache>>,
    devices: OnceLock<Arc<Devices>>,
    pub gpu: GpuRegistry,
    /// The first refusal, and whether it has been told.
    refusal: OnceLock<Mutex<Option<String>>>,
}

impl Registry {
    /// Registers what has been pinned so far, and from now on all that is.
    pub(super) fn open(&self, devices: &Arc<Devices>, policy: Policy) {
        let mut all = ALL_CACHES.lock();
        all.retain(|(_, cache)| cache.strong_count() > 0);
        all.push((Birth::now(), Arc::downgrade(&self.cache)));
        drop(all);
        if !HAS_ANY_DEVICES.swap(true, Relaxed) {
            // SAFETY: the handler is a function of this library, which the C library forgets on unload.
            unsafe { libc::pthread_atfork(Some(prepare_fork), None, None) };
        }
        self.gpu.open(self.devices.get_or_init(|| devices.clone()));
        self.or_complain(self.cache.lock().open(devices.clone(), policy));
    }

    fn or_complain<T: Default>(&self, result: Result<T, String>) -> T {
        result.map_err(|why| self.complain(why)).unwrap_or_default()
    }

    /// Why something could not be registered, once.
    pub fn take_warning(&self) -> Option<String> {
        let why = self.refusal.get()?.lock().take()?;
        Some(format!(
            "some large values will be copied for RDMA, since their memory cannot be registered: {why}"
        ))
    }

    /// How the freeing of a program's memory is noticed, or why it is not.
    #[cfg(feature = "tool")]
    pub fn means(&self) -> Result<&'static str, String> {
        self.cache.lock().means()
    }

    pub fn has_devices(&self) -> bool {
        self.devices.get().is_some()
    }

    /// Registers memory that the program keeps mapped until `unpin`.
    pub fn pin(&self, addresses: Range<usize>) {
        self.or_complain(self.cache.lock().pin(addresses, Origin::Promise));
    }

    /// Registers memory that the program may free at any time, if that would be noticed.
    pub fn pin_if_watched(&self, addresses: Range<usize>) {
        self.or_complain(self.cache.lock().admit(&addresses));
    }

    /// Undoes either. Transfers that are under way keep the pages until they end.
    pub fn unpin(&self, addresses: Range<usize>) {
        self.cache.lock().cut_out(&addresses, false);
    }

    /// The registration of these bytes, if they have one or are due for one.
    pub(super) fn find(&self, addresses: Range<usize>) -> Option<Arc<Registration>> {
        let watcher = self.cache.lock().watcher_of(&addresses);
        // Outside the lock, since it may wait for a thread that frees memory.
        if watcher.is_some_and(|monitor| !monitor.settle()) {
            return None;
        }
        self.or_complain(self.cache.lock().find(&addresses))
    }

    /// Lets go of the pages that the program has freed or stopped using. Call it about once a second.
    pub fn tick(&self) {
        // Whoever has the lock may be registering memory, which takes long.
        if let Some(mut cache) = self.cache.try_lock() {
            cache.tick();
        }
    }

    /// Lets go of every page, for a node that has left.
    pub fn clear(&self) {
        *self.cache.lock() = Cache::default();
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
        self.cache.lock().pin(addresses, Origin::Library)
    }

    fn disown(&self, addresses: Range<usize>) {
        self.cache.lock().cut_out(&addresses, true);
        self.forget(addresses);
    }

    fn is_busy(&self) -> bool {
        let is_locked = |cache: Arc<Mutex<Cache>>| cache.try_lock().is_none();
        HAS_ANY_DEVICES.load(Relaxed)
            && ALL_CACHES.try_lock().is_none_or(|all| own_caches(&all).any(is_locked))
    }

    fn forget(&self, addresses: Range<usize>) {
        if HAS_ANY_DEVICES.load(Relaxed) {
            for cache in own_caches(&ALL_CACHES.lock()) {
                cache.lock().cut_out(&addresses, false);
            }
        }
    }
}
