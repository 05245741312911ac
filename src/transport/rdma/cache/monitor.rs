//! Hears from the kernel when pages leave their addresses, so that no registration outlasts them.
//!
//! A thread that frees watched memory waits until `ps-unmaps` has read its event. So `ps-unmaps` never frees memory, and
//! takes no lock.

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use memmap2::MmapMut;
use nix::sys::signal::SigSet;

use crate::base::sync::{self, Mutex, wait_until};
use crate::base::sys::locked::page_bytes;
use crate::base::sys::{Birth, Doorbell, Userfault, wait_readable};
use crate::memory::addresses_of;

/// A reader that has missed more events than this takes all pages for gone.
const KEPT_EVENTS: usize = 4096;
/// How often a reader yields to a thread that is freeing memory, before it gives up.
const SETTLING_TRIES: usize = 8;

/// The latest events. Only `ps-unmaps` writes.
struct Log {
    events: Box<[[AtomicUsize; 2]]>,
    count: AtomicUsize,
    /// Set from before an event is read until it is counted.
    is_reading: AtomicBool,
    has_started: AtomicBool,
    stop: Doorbell,
}

impl Log {
    fn record(&self, userfault: Userfault) {
        // Also a profiler's, whose handler might wait for a lock of a thread that waits for this one.
        let _ = SigSet::all().thread_block();
        self.has_started.store(true, SeqCst);
        while !wait_readable([userfault.as_fd(), self.stop.as_fd()], None)[1] {
            self.is_reading.store(true, SeqCst);
            if let Some(gone) = userfault.next_event() {
                let [start, end] = &self.events[self.count.load(SeqCst) % KEPT_EVENTS];
                start.store(gone.start, SeqCst);
                end.store(gone.end, SeqCst);
                self.count.fetch_add(1, SeqCst);
            }
            self.is_reading.store(false, SeqCst);
        }
    }
}

/// Stops `ps-unmaps` on drop.
struct Recorder {
    log: Arc<Log>,
    thread: Option<JoinHandle<()>>,
    birth: Birth,
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            return std::mem::forget(self.thread.take());
        }
        self.log.stop.ring();
        self.thread.take().into_iter().for_each(sync::join);
    }
}

/// A process has one, since a mapping can be watched only once.
pub(crate) struct Monitor {
    /// Closed before the thread closes its own copy, so that no call is left waiting for a reader.
    userfault: Userfault,
    recorder: Recorder,
    /// For `Userfault::is_settled`.
    page: MmapMut,
}

impl Monitor {
    pub fn get() -> io::Result<Arc<Self>> {
        static CURRENT: Mutex<Weak<Monitor>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock();
        if let Some(monitor) = current.upgrade().filter(|monitor| !monitor.recorder.birth.is_inherited()) {
            return Ok(monitor);
        }
        let monitor = Arc::new(Self::start()?);
        *current = Arc::downgrade(&monitor);
        Ok(monitor)
    }

    fn start() -> io::Result<Self> {
        let (userfault, page) = (Userfault::open()?, MmapMut::map_anon(page_bytes())?);
        let log = Arc::new(Log {
            events: (0..KEPT_EVENTS).map(|_| Default::default()).collect(),
            count: 0.into(),
            is_reading: false.into(),
            has_started: false.into(),
            stop: Doorbell::new()?,
        });
        let (written, read) = (log.clone(), userfault.try_clone()?);
        let thread = sync::spawn("ps-unmaps", move || written.record(read)).map_err(io::Error::other)?;
        // A thread allocates and frees as it starts.
        wait_until(None, || log.has_started.load(SeqCst));
        let monitor =
            Self { userfault, recorder: Recorder { log, thread: Some(thread), birth: Birth::now() }, page };
        monitor.watch(&monitor.own_page())?;
        Ok(monitor)
    }

    fn own_page(&self) -> Range<usize> {
        addresses_of((&*self.page).into())
    }

    /// Watches whole mappings. A part would become a mapping of its own, across whose edge `mremap` fails.
    pub fn watch(&self, mappings: &Range<usize>) -> io::Result<()> {
        self.userfault.watch(mappings)
    }

    /// Whether `catch_up` now tells of all pages that have gone before this call.
    pub fn settle(&self) -> bool {
        let log = &self.recorder.log;
        (0..SETTLING_TRIES).any(|_| {
            let is_settled = self.userfault.is_settled(&self.own_page()) && !log.is_reading.load(SeqCst);
            if !is_settled {
                thread::yield_now();
            }
            is_settled
        })
    }

    /// How many events there have been.
    pub fn count(&self) -> usize {
        self.recorder.log.count.load(SeqCst)
    }

    /// Tells of the addresses whose pages have gone since `seen` events, and counts those.
    pub fn catch_up(&self, seen: &mut usize, mut note: impl FnMut(Range<usize>)) {
        while *seen < self.count() {
            let [start, end] =
                self.recorder.log.events[*seen % KEPT_EVENTS].each_ref().map(|word| word.load(SeqCst));
            let count = self.count();
            if count - *seen >= KEPT_EVENTS {
                *seen = count;
                note(0..usize::MAX);
            } else {
                *seen += 1;
                note(start..end);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::null_mut;

    use super::*;

    /// The monitor, unless the host forbids it.
    fn monitor() -> Option<Arc<Monitor>> {
        Monitor::get().map_err(|cause| println!("SKIPPED: this host has no userfaultfd ({cause})")).ok()
    }

    fn map(at: *mut libc::c_void, len: usize, flags: libc::c_int) -> *mut libc::c_void {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | flags);
        // SAFETY: the tests replace only their own mappings.
        unsafe { libc::mmap(at, len, access, flags, -1, 0) }
    }

    fn has_gone(monitor: &Monitor, seen: &mut usize, address: usize) -> bool {
        let mut has_gone = false;
        monitor.catch_up(seen, |gone| has_gone |= gone.contains(&address));
        has_gone
    }

    #[test]
    fn every_way_in_which_a_page_goes_is_heard_of() {
        let Some(monitor) = monitor() else { return };
        let page = page_bytes();
        // SAFETY: each touches only the page that it is given, and the first of its three.
        let ways: [fn(*mut libc::c_void, usize) -> bool; 5] = unsafe {
            [
                |at, len| map(at, len, libc::MAP_FIXED) == at,
                |at, len| libc::madvise(at, len, libc::MADV_DONTNEED) == 0,
                |at, len| libc::madvise(at, len, libc::MADV_FREE) == 0,
                |at, len| libc::munmap(at, len) == 0,
                |at, len| {
                    let first = at.byte_sub(len);
                    libc::mremap(at, len, len, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, first) == first
                },
            ]
        };
        for (index, take_away) in ways.into_iter().enumerate() {
            let start = map(null_mut(), 3 * page, libc::MAP_POPULATE);
            let (middle, mut seen) = (start.wrapping_byte_add(page), monitor.count());
            monitor.watch(&(start.addr()..start.addr() + 3 * page)).unwrap();
            assert!(take_away(middle, page));
            wait_until(None, || monitor.settle());
            assert!(has_gone(&monitor, &mut seen, middle.addr()), "way {index}");
        }
    }

    #[test]
    fn a_thread_that_gets_the_addresses_hears_that_another_has_unmapped_them() {
        let Some(monitor) = monitor() else { return };
        let page = page_bytes();
        let own = map(null_mut(), page, 0);
        let (address, mut seen) = (own.expose_provenance(), monitor.count());
        for _ in 0..300 {
            monitor.watch(&(address..address + page)).unwrap();
            // SAFETY: the page is this test's. Its replacement leaves no moment in which another test could get it.
            unsafe { own.cast::<u8>().write_volatile(1) };
            thread::scope(|scope| {
                scope.spawn(|| {
                    map(std::ptr::with_exposed_provenance_mut(address), page, libc::MAP_FIXED).addr()
                });
                // SAFETY: as above.
                while unsafe { own.cast::<u8>().read_volatile() } == 1 {
                    thread::yield_now();
                }
                while !monitor.settle() {}
                assert!(has_gone(&monitor, &mut seen, address));
            });
        }
    }
}
