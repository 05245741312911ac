//! The host memory that a node has registered. A registration holds pages, not addresses, so a program's memory is
//! registered only if the kernel says when its pages go, or if the program promises that they stay.

mod entries;
mod misses;
mod monitor;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use entries::Origin;

use self::entries::{Entries, Entry};
use self::misses::Misses;
use self::monitor::Monitor;
use super::registration::{Devices, FORKS_OMIT_PAGES, Registration};
use crate::base::sys::locked::pages_within;
use crate::base::sys::{Mapped, coarse_clock};

/// Each takes an entry in the adapters' tables, whatever its size.
const MOST_CACHED: usize = 16_384;
/// A full cache gives up only what has been unused for this long. Tensors are used in turn, so the least recently used one
/// would be the next.
const EVICTION_AGE: Duration = Duration::from_secs(10);
const EXPIRY_AGE: Duration = Duration::from_secs(300);
const DECAY_PERIOD: Duration = Duration::from_secs(60);
/// A registration that is used so often has paid, and the next memory at its place need not wait longer for one.
const PAYING_USES: u8 = 4;
const EVERYWHERE: Range<usize> = 0..usize::MAX;

/// What the settings allow.
pub(crate) struct Policy {
    /// Whether memory is registered for being used, how much of it, and what says so.
    pub is_on: bool,
    pub bytes: usize,
    pub bound: &'static str,
    /// Whether files and shared memory are registered for being used, if the monitor can watch them.
    pub trusts_files: bool,
    /// Whether all memory is, from its first use on and watched or not.
    pub trusts_all: bool,
}

fn explain_refusal(cause: std::io::Error) -> String {
    format!("the adapter has no on-demand paging, and userfaultfd is refused ({cause})")
}

/// What a node has once its devices are open.
struct Open {
    devices: Arc<Devices>,
    policy: Policy,
    misses: Misses,
    decayed_at: Duration,
    /// Started at its first use, or why it cannot be.
    monitor: Option<Result<Arc<Monitor>, String>>,
    /// How many of its events have been applied.
    seen: usize,
    has_been_full: bool,
}

impl Open {
    /// Whether memory can be registered for being used, as far as is known.
    fn caches(&self) -> bool {
        let has_means =
            self.devices.page_on_demand || self.policy.trusts_all || !matches!(self.monitor, Some(Err(_)));
        self.policy.is_on && has_means
    }

    /// Has the kernel say when these pages go, or says why it does not.
    fn watch(&mut self, addresses: &Range<usize>, origin: Origin) -> Result<(), String> {
        let monitor = self.monitor.get_or_insert_with(|| {
            let started = Monitor::get().inspect(|monitor| self.seen = monitor.count());
            started.map_err(explain_refusal)
        });
        let monitor = monitor.as_ref().map_err(Clone::clone)?;
        let mapped = Mapped::around(addresses).ok_or("/proc/self/maps does not show it")?;
        if mapped.has_file && !self.policy.trusts_files && origin != Origin::Promise {
            return Err(
                "it is a file or shared memory, which the kernel would not say had been truncated".into()
            );
        }
        monitor.watch(&mapped.pages).map_err(|cause| format!("userfaultfd cannot watch it ({cause})"))
    }

    /// Also returns whether the monitor watches it.
    fn register(&mut self, addresses: &Range<usize>, origin: Origin) -> Result<(Registration, bool), String> {
        if origin != Origin::Library
            && let Some(registration) = self.devices.register_on_demand(addresses.clone())
        {
            return Ok((registration, false));
        }
        let is_promised = matches!(origin, Origin::Library | Origin::Promise) || self.policy.trusts_all;
        if !is_promised && !self.devices.do_forks_copy {
            return Err(FORKS_OMIT_PAGES.into());
        }
        let is_watched = origin != Origin::Library
            && match self.watch(addresses, origin) {
                Err(why) if !is_promised => {
                    return Err(format!(
                        "{why}. If it stays as it is mapped, call PinMemory or set PS_STABLE_BUFFERS=1"
                    ));
                }
                watched => watched.is_ok(),
            };
        // A child that goes without registered pages must not lose their neighbours' bytes with them.
        let registered = if self.devices.do_forks_copy { addresses.clone() } else { pages_within(addresses) };
        Ok((self.devices.register(registered)?, is_watched))
    }
}

/// Its calls that register return why they could not, for a warning.
#[derive(Default)]
pub(super) struct Cache {
    entries: Entries<Arc<Registration>>,
    open: Option<Open>,
}

impl Cache {
    /// Registers what has been pinned so far.
    pub fn open(&mut self, devices: Arc<Devices>, policy: Policy) -> Result<(), String> {
        let (misses, decayed_at) = (Misses::new(), coarse_clock());
        self.open =
            Some(Open { devices, policy, misses, decayed_at, monitor: None, seen: 0, has_been_full: false });
        let results: Vec<_> =
            self.entries.take_all().map(|entry| self.pin(entry.addresses, entry.origin)).collect();
        results.into_iter().collect()
    }

    /// How freed pages are noticed, or why they are not.
    #[cfg(feature = "tool")]
    pub fn means(&self) -> Result<&'static str, String> {
        match &self.open {
            Some(open) if open.devices.page_on_demand => Ok("on-demand paging"),
            Some(open) if !open.devices.do_forks_copy => Err(FORKS_OMIT_PAGES.into()),
            _ => Monitor::get().map(|_| "userfaultfd").map_err(explain_refusal),
        }
    }

    /// Ends the entries whose pages have gone.
    fn catch_up(&mut self) {
        if let Some(Open { monitor: Some(Ok(monitor)), seen, .. }) = &mut self.open {
            monitor.catch_up(seen, |gone| self.entries.remove(&gone, |entry| entry.is_watched));
        }
    }

    /// Registers memory afresh that stays mapped. Under a limit, it goes before what is only cached.
    pub fn pin(&mut self, addresses: Range<usize>, origin: Origin) -> Result<(), String> {
        self.catch_up();
        self.cut_out(&addresses, false);
        if let Some(Open { devices, .. }) = &self.open
            && devices.has_room_for(addresses.len(), self.entries.cached().1)
            && !devices.has_room_for(addresses.len(), 0)
        {
            self.expire(Duration::ZERO);
        }
        self.enter(addresses, origin)
    }

    /// Registers memory in place of what was known of it. What the library has mapped stays as it is.
    fn enter(&mut self, addresses: Range<usize>, origin: Origin) -> Result<(), String> {
        let is_librarys = self.entries.overlapping(&addresses).any(|entry| entry.origin == Origin::Library);
        if addresses.is_empty() || is_librarys && origin != Origin::Library {
            return Ok(());
        }
        let registered = self.open.as_mut().map(|open| open.register(&addresses, origin)).transpose()?;
        let is_watched = registered.as_ref().is_some_and(|&(_, is_watched)| is_watched);
        let registration = registered.map(|(registration, _)| Arc::new(registration));
        self.entries.insert(Entry {
            addresses,
            origin,
            is_watched,
            used_at: coarse_clock(),
            uses: 0,
            registration,
        });
        Ok(())
    }

    /// Removes these addresses from the library's entries, or else from the program's.
    pub fn cut_out(&mut self, addresses: &Range<usize>, is_librarys: bool) {
        self.entries.cut_out(addresses, |entry| (entry.origin == Origin::Library) == is_librarys);
    }

    /// The monitor that has to be settled before `find` is asked for these bytes, if any.
    pub fn watcher_of(&mut self, addresses: &Range<usize>) -> Option<Arc<Monitor>> {
        self.entries.holding(addresses).filter(|entry| entry.is_watched)?;
        self.open.as_ref()?.monitor.as_ref()?.as_ref().ok().cloned()
    }

    /// The registration of these bytes, if they have one or are due for one.
    pub fn find(&mut self, addresses: &Range<usize>) -> Result<Option<Arc<Registration>>, String> {
        self.catch_up();
        if self.entries.holding(addresses).is_none()
            && let Some(open) = self.open.as_mut().filter(|open| open.caches())
            && open.misses.note(addresses.start, open.policy.trusts_all)
        {
            self.admit(addresses)?;
        }
        let Some(entry) = self.entries.holding(addresses) else { return Ok(None) };
        (entry.used_at, entry.uses) = (coarse_clock(), entry.uses.saturating_add(1));
        if let (PAYING_USES, Some(open)) = (entry.uses, &mut self.open) {
            open.misses.forgive(addresses.start);
        }
        Ok(entry.registration.clone().filter(|registration| registration.covers(addresses)))
    }

    /// Registers memory that is in use now, and that the program may free later.
    pub fn admit(&mut self, addresses: &Range<usize>) -> Result<(), String> {
        // Not again below: the event of `madvise` comes before its pages go, and must then end the new entry.
        self.catch_up();
        if !self.open.as_ref().is_some_and(Open::caches) {
            return Ok(());
        }
        if !self.has_room_for(addresses.len(), 0) {
            self.expire(EVICTION_AGE);
        }
        // Slices of one array grow into one range, so that they do not displace each other in turn.
        let others = self.entries.overlapping(addresses).filter(|entry| entry.origin == Origin::Use);
        let (whole, replaced) =
            others.fold((addresses.clone(), 0), |(whole, replaced), Entry { addresses, .. }| {
                (whole.start.min(addresses.start)..whole.end.max(addresses.end), replaced + addresses.len())
            });
        if !self.has_room_for(whole.len(), replaced) {
            // Only once, since the words take an allocation.
            let Some(open) = self.open.as_mut().filter(|open| !open.has_been_full) else { return Ok(()) };
            open.has_been_full = true;
            let (Policy { bytes, bound, .. }, len) = (&open.policy, addresses.len());
            return Err(format!(
                "{len} more bytes do not fit the cache of registrations, which may have {bytes}. Raise {bound}"
            ));
        }
        // With on-demand paging, the others may have been unmapped.
        let entered = self.enter(whole.clone(), Origin::Use);
        let entered = entered.or_else(|why| {
            if whole == *addresses { Err(why) } else { self.enter(addresses.clone(), Origin::Use) }
        });
        entered
            .inspect_err(|_| self.open.iter_mut().for_each(|open| open.misses.note_refusal(addresses.start)))
    }

    /// Whether so many bytes can be cached, in place of some that are.
    fn has_room_for(&self, len: usize, replaced: usize) -> bool {
        let (count, bytes) = self.entries.cached();
        self.open.as_ref().is_some_and(|Open { policy, devices, .. }| {
            count < MOST_CACHED
                && bytes - replaced + len <= policy.bytes
                && (devices.page_on_demand || devices.has_room_for(len, 0))
        })
    }

    /// Lets go of the pages that are pinned for being used, since a fork would copy them all.
    pub fn prepare_fork(&mut self) {
        if let Some(open) =
            self.open.as_mut().filter(|open| open.devices.do_forks_copy && !open.devices.page_on_demand)
        {
            open.misses.clear();
            self.expire(Duration::ZERO);
        }
    }

    fn expire(&mut self, age: Duration) {
        let now = coarse_clock();
        self.entries.remove(&EVERYWHERE, |entry| entry.origin == Origin::Use && now - entry.used_at >= age);
    }

    /// Lets go of the pages that the program has freed, or has long stopped using.
    pub fn tick(&mut self) {
        self.catch_up();
        let now = coarse_clock();
        if let Some(open) = self.open.as_mut().filter(|open| now - open.decayed_at >= DECAY_PERIOD) {
            open.misses.decay();
            open.decayed_at = now;
            self.expire(EXPIRY_AGE);
        }
    }
}
