//! The rendezvous within a host. A receiver copies from the sender's process, from its shared heap, or from its GPU.
//!
//! Only the receiver knows where values go. It refuses those on a GPU unless they are bound for one, so a node that has no
//! GPU memory never loads CUDA.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use super::doorbell::SocketDoorbell;
use super::remote::{ReadError, Remote};
use super::ring::Rings;
use super::stores::StoreChoice;
use crate::base::sync::Mutex;
use crate::base::sys::Stores;
use crate::base::sys::sockets::own_users_pid;
use crate::gpu::{self, Change, Exports, GpuMemory, Imports, Outgoing, Path};
use crate::memory::{Content, Extent, GpuSpan, IN_PLACE_FROM, PeerSharedHeap, Pool};
use crate::transport::{
    Admission, Copier, CopyError, End, Exposure, FetchPlan, Fetcher, MAX_SPANS, Rendezvous, Source, Span,
    UNREADABLE,
};
use crate::wire::Malformed;
use crate::wire::frame::{Descriptor, Envelope, Notice, VALS};

/// The feature of an end that can read its peer's process.
pub(crate) const READS_PROCESS: u32 = 1;

/// A descriptor with the address of each section in the sender's process.
pub(crate) const IN_PROCESS: u32 = 0;
/// A descriptor with the offset of the values in the sender's shared heap.
const IN_SHARED_HEAP: u32 = 1;
/// A descriptor with the address of the values in an exported allocation on a GPU, whose id is the key.
const ON_GPU: u32 = 2;

/// A notice that the sender has passed the file of its shared heap, which may grow to this length.
const HEAP_PASSED: u64 = 0;
/// A notice that descriptors may name the receiver's shared heap from now on.
const HEAP_MAPPED: u64 = 1;
/// A notice that descriptors may name this allocation on the sender's GPU from now on.
const EXPORTED: u64 = 2;
/// A notice that an exported allocation is no longer shared.
const REVOKED: u64 = 3;

/// Below this size, the system call and the rendezvous cost more than the second copy through a ring that holds several.
const DIRECT_PAYS_FROM: usize = 96 << 10;

thread_local! {
    /// A thread that reads the values itself finds other costs than one that copies them for another core.
    static HEAP_STORES: Cell<StoreChoice> = const { Cell::new(StoreChoice::for_plain_copies()) };
}

/// What this process has mapped of the peer's.
#[derive(Default)]
struct Mapped {
    heap: Option<Arc<PeerSharedHeap>>,
    gpu_blocks: Imports,
}

pub(super) struct PeerMemory {
    doorbell: Arc<SocketDoorbell>,
    rings: Rings,
    pool: Arc<Pool>,
    gpu: Arc<GpuMemory>,
    /// Whether the peer is another node of this process.
    is_own_process: bool,
    remote: Option<Remote>,
    /// The least message that the peer is to read from this process.
    direct_from: usize,
    /// Set once a read of the peer's process has been refused.
    is_unreadable: AtomicBool,
    mapped: Mutex<Mapped>,
    is_read_by_peer: AtomicBool,
    has_peer_mapped_heap: AtomicBool,
    exports: Mutex<Exports>,
}

fn notice_of(change: Change) -> Notice {
    match change {
        Change::Exported { id, addresses, handle } => Notice {
            kind: EXPORTED,
            key: id,
            start: addresses.start as u64,
            len: addresses.len() as u64,
            handle,
        },
        Change::Revoked { id } => Notice { key: id, ..Notice::of_kind(REVOKED) },
    }
}

impl PeerMemory {
    pub fn new(
        doorbell: Arc<SocketDoorbell>,
        rings: Rings,
        remote: Option<Remote>,
        pool: Arc<Pool>,
        gpu: Arc<GpuMemory>,
    ) -> Self {
        let pid = doorbell.socket.with(own_users_pid).and_then(Result::ok);
        Self {
            is_own_process: pid == Some(std::process::id() as libc::pid_t),
            doorbell,
            rings,
            pool,
            gpu,
            remote,
            direct_from: IN_PLACE_FROM,
            is_unreadable: false.into(),
            mapped: Mutex::default(),
            is_read_by_peer: false.into(),
            has_peer_mapped_heap: false.into(),
            exports: Mutex::default(),
        }
    }

    /// Leaves messages to the ring at all sizes at which that is faster.
    pub fn choose_by_size(&mut self) {
        self.direct_from = (self.rings.outgoing.capacity() / 4).clamp(IN_PLACE_FROM, DIRECT_PAYS_FROM);
    }

    /// Whether the peer reads large messages from this process.
    pub fn is_read_by_peer(&self) -> bool {
        self.is_read_by_peer.load(Relaxed)
    }

    /// Lets go of the peer's pages, as soon as no source needs them.
    pub fn unmap(&self) {
        *self.mapped.lock() = Mapped::default();
    }

    /// The shared heap is passed when a value from it is first sent, and used once the peer has mapped it.
    fn expose_in_heap(&self, vals: &[u8], notify: &dyn Fn(Notice)) -> Option<Descriptor> {
        let heap = self.pool.tensors.shared_heap().filter(|_| vals.len() >= IN_PLACE_FROM)?;
        let start = vals.as_ptr().addr();
        let offset = heap.offset_of(start..start + vals.len())?;
        if self.has_peer_mapped_heap.load(Relaxed) {
            self.pool.tensors.offered_bytes.fetch_add(vals.len() as u64, Relaxed);
            return Some(Descriptor::of_values(IN_SHARED_HEAP, 0, offset as u64));
        }
        if self.doorbell.pass_once(heap.file()) {
            notify(Notice { len: heap.len() as u64, ..Notice::of_kind(HEAP_PASSED) });
        }
        None
    }

    fn expose_in_process(&self, content: Content<'_>) -> Option<Descriptor> {
        if content.total() < self.direct_from || !self.is_read_by_peer() {
            return None;
        }
        Some(Descriptor::of_message(
            IN_PROCESS,
            content.host.map(|section| section.as_ptr().expose_provenance() as u64),
        ))
    }

    fn expose_on_gpu(&self, vals: GpuSpan, notify: &dyn Fn(Notice)) -> Result<Exposure, Path> {
        if !self.gpu.settings().allows_ipc {
            return Err(Path::SwitchedOff);
        }
        let Outgoing { access: id, address, lease, .. } = Outgoing::new(&self.gpu, vals, |shared| {
            self.exports.lock().export(&self.gpu, shared, |change| notify(notice_of(change)))
        })?;
        Ok(Exposure { descriptor: Descriptor::of_values(ON_GPU, id, address as u64), lease: Some(lease) })
    }

    /// If that fails, as it does when descriptors or addresses are short, the peer goes on as for any other memory.
    fn map_heap(&self, len: u64) -> Option<Notice> {
        let (file, mut mapped) = (self.doorbell.take_passed()?, self.mapped.lock());
        if mapped.heap.is_some() {
            return None;
        }
        mapped.heap = Some(Arc::new(PeerSharedHeap::open(file, len).ok()?));
        Some(Notice::of_kind(HEAP_MAPPED))
    }

    fn source_in_heap(&self, offset: u64, len: usize) -> Option<Source> {
        let heap = self.mapped.lock().heap.clone()?;
        let descriptor = Descriptor::of_values(IN_SHARED_HEAP, 0, heap.address_of(offset, len)? as u64);
        Some(Source { descriptor, lease: Some(heap) })
    }

    /// The error says why the values are to be staged.
    fn source_on_gpu(
        &self,
        Descriptor { key, addresses, .. }: Descriptor,
        into: Extent,
    ) -> Result<Source, Path> {
        let into = into.gpu().ok_or(Path::HostPeer)?;
        if !self.gpu.settings().allows_ipc {
            return Err(Path::SwitchedOff);
        }
        let import = self.mapped.lock().gpu_blocks.open(
            &self.gpu,
            key,
            addresses[VALS],
            into.gpu,
            self.is_own_process,
        )?;
        Ok(Source {
            descriptor: Descriptor::of_values(ON_GPU, key, import.start as u64),
            lease: import.mapping,
        })
    }

    /// What has been copied so far may be wrong if the peer has withdrawn its memory.
    fn check_withdrawal(&self) -> Result<(), CopyError> {
        if self.rings.peer_has_withdrawn() { Err(CopyError::Withdrawn) } else { Ok(()) }
    }

    /// # Safety
    /// The destinations are writable, and nothing else uses them during the call.
    unsafe fn copy_from_process(&self, spans: &[Span]) -> Result<(), CopyError> {
        let remote = self.remote.as_ref().expect("a process that cannot be read is not admitted");
        // SAFETY: as the caller promises.
        let read = unsafe { remote.copy(spans, &self.pool) };
        self.check_withdrawal()?;
        read.map_err(|error| match error {
            // The peer would crash if it read these addresses itself.
            ReadError::Refused(cause) if cause.raw_os_error() == Some(libc::EFAULT) => CopyError::Fatal(End::Lost(format!(
                "its memory cannot be read: {cause}. It may have freed an array that it was still sending. If the \
                 array is memory of a device, set PS_SHM_COPY=ring"
            ))),
            // The peer may have changed its user, or its main thread may have ended. If it is dead, its socket says so.
            ReadError::Gone | ReadError::Refused(_) => {
                self.is_unreadable.store(true, Relaxed);
                CopyError::Unreadable
            }
        })
    }
}

impl Rendezvous for PeerMemory {
    fn features(&self) -> u32 {
        if self.remote.is_some() { READS_PROCESS } else { 0 }
    }

    fn set_peer_features(&self, features: u32) {
        self.is_read_by_peer.store(features & READS_PROCESS != 0, Relaxed);
    }

    fn expose(&self, content: Content<'_>, notify: &dyn Fn(Notice)) -> Option<Exposure> {
        if let Some(vals) = content.gpu {
            return self.expose_on_gpu(vals, notify).map_err(|why| self.gpu.tally.count(why, vals.len)).ok();
        }
        let descriptor =
            self.expose_in_heap(content.host[VALS], notify).or_else(|| self.expose_in_process(content));
        Some(Exposure { descriptor: descriptor?, lease: None })
    }

    fn note_completion(&self, descriptor: &Descriptor, bytes: usize) {
        if descriptor.kind == ON_GPU {
            let is_copy = GpuMemory::is_device_buffer(descriptor.addresses[VALS] as usize);
            self.gpu.tally.count(if is_copy { Path::IpcBuffered } else { Path::Ipc }, bytes);
        }
    }

    fn note_refusal(
        &self,
        descriptor: &Descriptor,
        bytes: usize,
        reason: u8,
    ) -> Result<Option<&'static str>, Malformed> {
        let why = match Path::staged(reason) {
            _ if reason == UNREADABLE => Path::Refused,
            Some(why) if descriptor.kind == ON_GPU => why,
            _ => return Err(Malformed(format!("{reason} is no reason to refuse this rendezvous"))),
        };
        if descriptor.kind == ON_GPU {
            self.gpu.tally.count(why, bytes);
        }
        if reason == UNREADABLE && self.is_read_by_peer.swap(false, Relaxed) {
            return Ok(Some(
                "can no longer read this process's memory, so large values now go to it through the ring",
            ));
        }
        Ok(None)
    }

    fn withdraw(&self) {
        self.rings.withdraw();
    }

    fn revoke_freed(&self, notify: &dyn Fn(Notice)) {
        self.exports.lock().revoke_freed(|change| notify(notice_of(change)));
    }

    fn take_notice(
        &self,
        notice @ Notice { kind, key, start, len, handle }: Notice,
    ) -> Result<Option<Notice>, Malformed> {
        match kind {
            HEAP_PASSED => return Ok(self.map_heap(len)),
            HEAP_MAPPED => self.has_peer_mapped_heap.store(true, Relaxed),
            EXPORTED => self.mapped.lock().gpu_blocks.add(key, start, len, handle)?,
            REVOKED => self.mapped.lock().gpu_blocks.remove(key),
            _ => return Err(Malformed(format!("{notice:?} is out of place"))),
        }
        Ok(None)
    }

    fn admit(&self, descriptor: Descriptor, envelope: &Envelope) -> Result<Admission, Malformed> {
        let (address, len) = (descriptor.addresses[VALS], envelope.sizes[VALS]);
        match descriptor.kind {
            IN_PROCESS if self.is_unreadable.load(Relaxed) => Ok(Admission::Refused(UNREADABLE)),
            IN_PROCESS if self.remote.is_some() => Ok(Admission::Ready(Source { descriptor, lease: None })),
            IN_SHARED_HEAP if !descriptor.is_whole() => {
                let source = self.source_in_heap(address, len as usize);
                source
                    .map(Admission::Ready)
                    .ok_or_else(|| Malformed(format!("no tensor has the offset {address}")))
            }
            ON_GPU if !descriptor.is_whole() => {
                self.mapped.lock().gpu_blocks.check(descriptor.key, address, len)?;
                Ok(Admission::OncePlaced)
            }
            _ => Err(Malformed(format!("{descriptor:?} is out of place"))),
        }
    }

    fn plan(&self, descriptor: Descriptor, into: Extent) -> FetchPlan {
        match self.source_on_gpu(descriptor, into) {
            Ok(source) => FetchPlan { source: Ok(source), path: Path::Ipc },
            Err(why) => FetchPlan { source: Err(why as u8), path: why },
        }
    }

    fn fetcher(&self) -> Fetcher<'_> {
        Fetcher::Thread(self)
    }
}

impl Copier for PeerMemory {
    unsafe fn copy(&self, spans: &[Span]) -> Result<(), CopyError> {
        let of_kind = |kind| spans.iter().copied().filter(move |span| span.kind == kind);
        let in_process: ArrayVec<_, MAX_SPANS> = of_kind(IN_PROCESS).collect();
        if !in_process.is_empty() {
            // SAFETY: as the caller promises.
            unsafe { self.copy_from_process(&in_process) }?;
        }
        if in_process.len() == spans.len() {
            return Ok(());
        }
        self.check_withdrawal()?;
        for Span { address, into, .. } in of_kind(IN_SHARED_HEAP) {
            let from = std::ptr::with_exposed_provenance(address as usize);
            // SAFETY: the source keeps the heap mapped, and the caller vouches for the destination. If the peer changes
            // the values meanwhile, only the copy is wrong.
            let copy =
                |stores: Stores| unsafe { stores.copy(from, into.as_raw().as_ptr().cast(), into.len()) };
            HEAP_STORES.with(|choice| StoreChoice::time_in(choice, into.len(), copy));
        }
        let on_gpu =
            of_kind(ON_GPU).map(|span| (span.address as usize, span.into.gpu().expect("others are refused")));
        // SAFETY: the sources keep their mappings, and the caller vouches for the destinations.
        let copied = unsafe { gpu::copy_between_gpus::<MAX_SPANS>(on_gpu) };
        self.check_withdrawal()?;
        copied.map_err(|error| CopyError::Fatal(error.into()))
    }
}
