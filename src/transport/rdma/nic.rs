//! One device's completion queue, which all its queue pairs share.

use std::collections::BTreeMap;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::sizing::COMPLETION_BYTES;
use super::topology::Place;
use super::verbs::{Access, Completion, Completions, Domain, Incident, Region, Slice};
use crate::base::sync::Mutex;
use crate::base::sys::Birth;
use crate::base::sys::locked::{explain_refusal, map_for_pinning};
use crate::memory::UnforkedMap;

/// Two packets of the largest size.
const PROBE_BYTES: usize = 8 << 10;

/// The work of one kind completes in the order in which it was posted.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Send,
    Receive,
    Read,
    Probe,
}

const KINDS: u64 = 4;

/// What the completion queue has brought for one queue pair.
pub(super) struct Progress {
    /// Unlike the queue pair's number, it is never used again.
    serial: u64,
    queue_pair: u32,
    /// How much work of each kind has succeeded.
    done: [AtomicU64; KINDS as usize],
    pub failure: OnceLock<String>,
}

impl Progress {
    /// The id for its work requests of this kind.
    pub fn id(&self, kind: Kind) -> u64 {
        self.serial * KINDS + kind as u64
    }

    pub fn done(&self, kind: Kind) -> u64 {
        self.done[kind as usize].load(Acquire)
    }
}

pub(super) struct Nic {
    /// Its place among the node's devices.
    pub index: usize,
    pub place: Place,
    pub domain: Arc<Domain>,
    pub completions: Arc<Completions>,
    /// By serial. Held while completions are handed out.
    progress: Mutex<BTreeMap<u64, Arc<Progress>>>,
    next_serial: AtomicU64,
    /// Whether the device has failed, and so touches no memory and completes nothing any more.
    pub is_lost: AtomicBool,
    pub birth: Birth,
    /// Peers read and write it, to see whether a queue pair works.
    probe: Region,
    probe_pages: UnforkedMap,
}

impl Nic {
    pub fn open(index: usize, place: Place, domain: Arc<Domain>, completions: u32) -> Result<Self, String> {
        Self::build(index, place, domain, completions).map_err(|cause| match cause.kind() {
            io::ErrorKind::OutOfMemory => {
                let wanted = PROBE_BYTES as u64 + u64::from(completions) * COMPLETION_BYTES as u64;
                format!("not even the smallest pool fits: {}", explain_refusal(wanted, &cause))
            }
            _ => cause.to_string(),
        })
    }

    fn build(index: usize, place: Place, domain: Arc<Domain>, completions: u32) -> io::Result<Self> {
        let probe_pages = UnforkedMap::new(map_for_pinning(PROBE_BYTES)?)?;
        let start = probe_pages.as_ptr().expose_provenance();
        Ok(Self {
            index,
            place,
            // SAFETY: nothing looks at these pages.
            probe: unsafe { domain.register(start..start + PROBE_BYTES, Access::ReadAndWrite) }?,
            probe_pages,
            completions: Arc::new(Completions::new(&domain, completions)?),
            domain,
            progress: Mutex::default(),
            next_serial: 0.into(),
            is_lost: false.into(),
            birth: Birth::now(),
        })
    }

    /// Also gives the key by which peers reach it.
    pub fn probe(&self) -> (Slice, u32) {
        let start = NonNull::new(self.probe_pages.as_mut_ptr()).expect("a mapping is not null");
        (
            Slice(NonNull::slice_from_raw_parts(start, PROBE_BYTES), self.probe.local_key),
            self.probe.remote_key,
        )
    }

    pub fn add_queue_pair(&self, queue_pair: u32) -> Arc<Progress> {
        let serial = self.next_serial.fetch_add(1, Relaxed);
        let progress =
            Arc::new(Progress { serial, queue_pair, done: Default::default(), failure: OnceLock::new() });
        self.progress.lock().insert(serial, progress.clone());
        progress
    }

    pub fn remove_queue_pair(&self, progress: &Progress) {
        self.progress.lock().remove(&progress.serial);
    }

    /// Hands each completion to its queue pair. Unless it `waits`, it leaves that to a thread that is at it.
    pub fn reap(&self, waits: bool) {
        let all = if waits { Some(self.progress.lock()) } else { self.progress.try_lock() };
        let Some(all) = all.filter(|_| !self.is_lost.load(Relaxed)) else { return };
        let drained =
            self.completions.drain(|Completion { id, result }| match (all.get(&(id / KINDS)), result) {
                (Some(progress), Ok(())) => _ = progress.done[(id % KINDS) as usize].fetch_add(1, Release),
                (Some(progress), Err(status)) => _ = progress.failure.get_or_init(|| status),
                (None, _) => {}
            });
        drop(all);
        self.check(drained);
    }

    fn check(&self, result: io::Result<()>) {
        result.unwrap_or_else(|cause| {
            self.note_incident(Incident { queue_pair: None, text: cause.to_string() })
        });
    }

    pub fn note_incident(&self, Incident { queue_pair, text }: Incident) {
        self.is_lost.fetch_or(queue_pair.is_none(), Relaxed);
        let all = self.progress.lock();
        for progress in all.values().filter(|own| queue_pair.is_none_or(|number| number == own.queue_pair)) {
            progress.failure.get_or_init(|| format!("the device reports: {text}. Read dmesg"));
        }
    }

    /// Makes the next completion ring the doorbell.
    pub fn arm(&self) {
        if !self.is_lost.load(Relaxed) {
            self.check(self.completions.arm());
            self.reap(true);
        }
    }
}
