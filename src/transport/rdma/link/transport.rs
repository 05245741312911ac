//! The transport of a link that has begun over RDMA. When its connection breaks, the next has the rails that work by then.
//! If none does, TCP stands in.

use std::io::{self, IoSlice, IoSliceMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use socket2::Socket;

use super::connection::RdmaConnection;
use crate::base::reclaim::NoProgramCode;
use crate::base::sync::{Mutex, RwLock};
use crate::base::sys::interfaces::Interface;
use crate::base::sys::{Guarded, Poller, Ready};
use crate::gpu::{GpuMemory, Path};
use crate::memory::{Content, Extent, IN_PLACE_FROM, Values};
use crate::transport::rdma::gpu::Readable;
use crate::transport::rdma::registry::Registry;
use crate::transport::tcp::TcpTransport;
use crate::transport::{
    Admission, Break, Capabilities, Connection, Description, Equipment, Exposure, FetchPlan, Fetcher, Lease,
    LinkSocket, Reader, Rendezvous, Resumable, Source, Transport, UNREADABLE,
};
use crate::wire::Malformed;
use crate::wire::frame::{Descriptor, Envelope, Frame, Notice, VALS};
use crate::wire::status::{Route, Statistics};

pub(crate) struct RdmaTransport {
    /// It has the socket beside the rails too.
    tcp: TcpTransport,
    /// `None` between two connections, and while TCP stands in.
    rdma: RwLock<Option<RdmaConnection>>,
    /// Whether the present or the latest connection is TCP alone.
    is_tcp: AtomicBool,
    /// This end's, of the latest connection that had any.
    ports: Mutex<Vec<String>>,
    /// Whether a connection has broken since the last `reap`.
    has_lost_reads: AtomicBool,
    /// The bytes that have passed through staging memory, in either direction.
    copied: AtomicU64,
    registry: Arc<Registry>,
    gpu: Arc<GpuMemory>,
}

impl RdmaTransport {
    pub fn new(
        tcp: TcpTransport,
        rdma: RdmaConnection,
        registry: &Arc<Registry>,
        gpu: &Arc<GpuMemory>,
    ) -> Self {
        Self {
            tcp,
            ports: Mutex::new(rdma.ports()),
            rdma: RwLock::new(Some(rdma)),
            is_tcp: false.into(),
            has_lost_reads: false.into(),
            copied: 0.into(),
            registry: registry.clone(),
            gpu: gpu.clone(),
        }
    }

    fn is_tcp(&self) -> bool {
        self.is_tcp.load(SeqCst)
    }

    /// Uses the rails, if there are any.
    fn with<R: Default>(&self, call: impl FnOnce(&RdmaConnection) -> R) -> R {
        // A signal handler's `exit` on top of this could not halt them.
        let _locked = NoProgramCode::under_lock();
        self.rdma.read().as_ref().map(call).unwrap_or_default()
    }

    fn count_copied(&self, bytes: usize) -> usize {
        self.copied.fetch_add(bytes as u64, Relaxed);
        bytes
    }

    /// Values that the peer is to read in place.
    fn register(&self, vals: Values<'_>) -> Option<Readable> {
        if let Values::Gpu(span) = vals {
            return self.registry.gpu.expose(&self.gpu, span);
        }
        let registration = self.registry.find(vals.addresses())?;
        Some(Readable { lease: Some(registration.clone()), registration, address: vals.addresses().start })
    }
}

impl Transport for RdmaTransport {
    fn capabilities(&self) -> Capabilities {
        let rdma = Capabilities {
            is_polled: true,
            has_cheap_writes: true,
            is_read_in_place: true,
            may_pin_pages: true,
            is_local: false,
        };
        if self.is_tcp() { self.tcp.capabilities() } else { rdma }
    }

    fn describe(&self, interfaces: &[Interface]) -> Description {
        if self.is_tcp() {
            return self.tcp.describe(interfaces);
        }
        let (devices, Connection { local, peer, .. }) = (self.ports.lock().clone(), self.connection());
        let name = format!("rdma on {}", devices.join(" and "));
        Description { name, route: Route::Rdma { local, peer }, flows: 1, devices, interface: None }
    }

    fn add_statistics(&self, statistics: &mut Statistics) {
        statistics.rdma_staged_bytes += self.copied.load(Relaxed);
        statistics.registered_bytes += self.with(RdmaConnection::registered_bytes) as u64;
    }

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.is_tcp() {
            self.tcp.write(slices)
        } else {
            Ok(self.count_copied(self.with(|rdma| rdma.write(slices))))
        }
    }

    fn read(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        match &*self.rdma.read() {
            Some(rdma) => Ok(self.count_copied(rdma.read(self.socket(), slices)?)),
            None => self.tcp.read(slices),
        }
    }

    fn has_room(&self) -> bool {
        if self.is_tcp() { self.tcp.has_room() } else { self.with(RdmaConnection::has_room) }
    }

    fn await_room(&self) {
        if self.is_tcp() {
            self.tcp.await_room();
        }
    }

    fn is_flushing(&self) -> bool {
        self.with(RdmaConnection::is_flushing)
    }

    fn has_input(&self) -> bool {
        self.has_lost_reads.load(Relaxed) || self.with(RdmaConnection::has_input)
    }

    /// Work that a device has refused completes nothing, and so wakes nobody.
    fn has_failed(&self) -> bool {
        self.with(RdmaConnection::has_failed)
    }

    fn socket(&self) -> &LinkSocket {
        self.tcp.socket()
    }

    fn watch(&self, poller: &Arc<Poller>, token: u64) -> io::Result<()> {
        self.tcp.watch(poller, token)
    }

    fn handle_event(&self, ready: Ready) {
        if self.is_tcp() {
            self.tcp.handle_event(ready)
        } else {
            self.with(|rdma| rdma.farewell.listen(self.socket()))
        }
    }

    fn halt(&self) {
        self.with(RdmaConnection::halt);
        self.has_lost_reads.store(false, Relaxed);
    }

    fn send_goodbye(&self, goodbye: &Frame) -> bool {
        self.with(|rdma| {
            rdma.say_goodbye(self.socket(), goodbye);
            true
        })
    }

    fn release(&self) {
        *self.rdma.write() = None;
    }

    fn rendezvous(&self) -> Option<&dyn Rendezvous> {
        Some(self)
    }

    fn resumable(&self) -> Option<&dyn Resumable> {
        Some(self)
    }
}

impl Resumable for RdmaTransport {
    fn connection(&self) -> Connection {
        self.tcp.connection()
    }

    fn take_down(&self, cause: &io::Error) -> Break {
        let (broken, failure) = (self.tcp.take_down(cause), self.with(RdmaConnection::failure));
        self.halt();
        self.has_lost_reads.store(true, Relaxed);
        self.release();
        match failure {
            Some(symptom) => Break { symptom, silence: Duration::ZERO, ..broken },
            None => broken,
        }
    }

    fn reconnect(&self, flows: Vec<Guarded<Socket>>, equipment: Equipment) {
        let rdma = equipment.and_then(|equipment| equipment.downcast::<RdmaConnection>().ok());
        if let Some(rdma) = &rdma {
            *self.ports.lock() = rdma.ports();
        }
        self.is_tcp.store(rdma.is_none(), SeqCst);
        *self.rdma.write() = rdma.map(|rdma| *rdma);
        self.tcp.reconnect(flows, None);
    }

    fn confirm(&self, connection: Connection) {
        self.tcp.confirm(connection);
    }
}

impl Rendezvous for RdmaTransport {
    fn expose(&self, content: Content<'_>, _: &dyn Fn(Notice)) -> Option<Exposure> {
        let vals = Some(content.section(VALS)).filter(|vals| vals.len() >= IN_PLACE_FROM)?;
        if self.is_tcp() {
            content.gpu.into_iter().for_each(|span| self.gpu.tally.count(Path::Streamed, span.len));
            return None;
        }
        // Before the rails are locked, since a registration takes long.
        let readable = self.register(vals);
        self.with(|rdma| match (readable, vals) {
            (Some(Readable { registration, address, lease }), _) => Some(Exposure {
                descriptor: rdma.expose_in_place(&registration, address, content.gpu.map(|span| span.gpu)),
                lease,
            }),
            (None, Values::Host(bytes)) => {
                // SAFETY: the link keeps the values until the peer completes or refuses them, or it withdraws them all.
                let descriptor = unsafe { rdma.expose_through_blocks(bytes) };
                Some(Exposure { descriptor, lease: None })
            }
            (None, Values::Gpu(_)) => None,
        })
    }

    fn note_completion(&self, descriptor: &Descriptor, _: usize) {
        self.with(|rdma| rdma.withdraw(descriptor));
    }

    fn note_refusal(
        &self,
        descriptor: &Descriptor,
        _: usize,
        _: u8,
    ) -> Result<Option<&'static str>, Malformed> {
        self.with(|rdma| rdma.withdraw(descriptor));
        Ok(None)
    }

    fn withdraw(&self) {
        self.with(RdmaConnection::halt);
    }

    fn admit(&self, descriptor: Descriptor, _: &Envelope) -> Result<Admission, Malformed> {
        if descriptor.is_whole() {
            return Err(Malformed(format!("{descriptor:?} is out of place")));
        }
        Ok(Admission::OncePlaced)
    }

    /// The lease is the registration of the memory that the values are read into. Without one, they are copied there.
    fn plan(&self, descriptor: Descriptor, into: Extent) -> FetchPlan {
        let Some(descriptor) = self.with(|rdma| rdma.route(&descriptor, into.gpu().map(|span| span.gpu)))
        else {
            return FetchPlan { source: Err(UNREADABLE), path: Path::Streamed };
        };
        let (registration, path) = match into {
            Extent::Host(_) => (self.registry.find(into.addresses()), Path::Rdma),
            Extent::Gpu(span) => self.registry.gpu.plan(&self.gpu, span),
        };
        let lease: Lease = registration.map(|registration| registration as _);
        FetchPlan { source: Ok(Source { descriptor, lease }), path }
    }

    fn fetcher(&self) -> Fetcher<'_> {
        Fetcher::Adapter(self)
    }
}

impl Reader for RdmaTransport {
    unsafe fn start_read(&self, number: u64, source: &Source, offset: usize, into: NonNull<[u8]>) -> usize {
        // SAFETY: as the caller promises.
        self.with(|rdma| unsafe { rdma.start_read(number, source, offset, into) })
    }

    fn reap(&self, finished: &mut dyn FnMut(u64, usize)) {
        self.with(RdmaConnection::advance);
        while let Some((number, len)) = self.with(RdmaConnection::take_finished_read) {
            finished(number, len);
        }
    }

    fn take_loss(&self) -> bool {
        self.has_lost_reads.load(Relaxed) && self.has_lost_reads.swap(false, Relaxed)
    }

    fn uncopied_bytes(&self) -> usize {
        self.with(RdmaConnection::uncopied_bytes)
    }

    fn copy_next(&self) -> usize {
        self.count_copied(self.with(RdmaConnection::copy_next).unwrap_or(0))
    }
}
