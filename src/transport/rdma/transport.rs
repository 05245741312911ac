//! The transport over queue pairs. Frames are sent through the staging memory of one of them, and registered values are
//! read in place over all.
//!
//! The TCP connection that has set it up stays. It shows the peer's death, and carries the goodbye, since a link
//! must halt its queue pairs before it can let go of what the peer may be reading.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use socket2::Socket;

use super::gpu::Readable;
use super::rail::Rail;
use super::registration::Registration;
use super::registry::Registry;
use crate::base::sync::Mutex;
use crate::base::sys::interfaces::Interface;
use crate::base::sys::sockets::read_some;
use crate::base::sys::{Guarded, Ready};
use crate::gpu::{GpuMemory, Path};
use crate::memory::{Content, Extent, IN_PLACE_FROM, Values};
use crate::transport::{
    Admission, CLOSED_WITHOUT_GOODBYE, Capabilities, Description, End, Exposure, FetchPlan, Fetcher, Lease,
    LinkSocket, Reader, Rendezvous, Source, Transport,
};
use crate::wire::Malformed;
use crate::wire::frame::{Descriptor, Envelope, Frame, Notice, VALS};
use crate::wire::status::{Route, Statistics};

/// More than an acknowledgement and the longest goodbye.
const LAST_WORDS_BYTES: usize = 8 << 10;

#[derive(Default)]
struct Reading {
    total: u64,
    /// Of the first buffer that waits.
    consumed: usize,
}

pub(crate) struct RdmaTransport {
    rails: Vec<Rail>,
    /// The rails of the stream that goes out, and of the one that comes in.
    streams: [usize; 2],
    next_rail: AtomicUsize,
    reading: Mutex<Reading>,
    socket: LinkSocket,
    addresses: (SocketAddr, SocketAddr),
    last_words: Mutex<Vec<u8>>,
    /// Once the socket has ended: how long the stream is, and why it ends.
    farewell: OnceLock<(u64, End)>,
    /// From then on only the socket matters.
    is_halted: AtomicBool,
    has_said_goodbye: AtomicBool,
    /// The bytes that have passed through staging memory, in either direction.
    copied: AtomicU64,
    registry: Arc<Registry>,
    gpu: Arc<GpuMemory>,
}

fn farewell_of(words: &[u8], cause: &io::Error) -> (u64, End) {
    if let Ok(Some((Frame::Acknowledgement { received: total, .. }, len))) = Frame::decode(words)
        && let Ok(Some((Frame::Goodbye { failure }, _))) = Frame::decode(&words[len..])
    {
        return failure.map_or((total, End::Left), |cause| (0, End::Failed(cause)));
    }
    match cause.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
            (0, End::Vanished(CLOSED_WITHOUT_GOODBYE.into()))
        }
        _ => (0, End::Vanished(format!("the TCP connection beside its RDMA link has failed: {cause}"))),
    }
}

impl RdmaTransport {
    /// The dialler's stream takes the rail that `turn` picks, and the other end's the next.
    pub fn new(
        socket: Guarded<Socket>,
        addresses: (SocketAddr, SocketAddr),
        rails: Vec<Rail>,
        turn: usize,
        is_dialled: bool,
        registry: &Arc<Registry>,
        gpu: &Arc<GpuMemory>,
    ) -> Self {
        Self {
            streams: [!is_dialled, is_dialled].map(|is_second| (turn + usize::from(is_second)) % rails.len()),
            rails,
            next_rail: turn.into(),
            reading: Mutex::default(),
            socket: LinkSocket::new(socket),
            addresses,
            last_words: Mutex::default(),
            farewell: OnceLock::new(),
            is_halted: false.into(),
            has_said_goodbye: false.into(),
            copied: 0.into(),
            registry: registry.clone(),
            gpu: gpu.clone(),
        }
    }

    /// Values that the peer is to read in place.
    fn register(&self, vals: Values<'_>) -> Option<Readable> {
        if let Values::Gpu(span) = vals {
            return self.registry.gpu.expose(&self.gpu, span);
        }
        let registration = self.registry.find(vals.addresses())?;
        Some(Readable { lease: Some(registration.clone()), registration, address: vals.addresses().start })
    }

    fn failure(&self) -> Option<(&Rail, &str)> {
        self.rails
            .iter()
            .find_map(|rail| Some((rail, rail.failure()?)))
            .filter(|_| !self.is_halted.load(Acquire))
    }
}

impl Transport for RdmaTransport {
    fn capabilities(&self) -> Capabilities {
        Capabilities { is_polled: true, has_cheap_writes: false }
    }

    fn describe(&self, _: &[Interface]) -> Description {
        let devices: Vec<_> = self.rails.iter().map(|rail| rail.offer.name.clone()).collect();
        let route = Route::Rdma { local: self.addresses.0, peer: self.addresses.1 };
        Description {
            name: format!("rdma on {}", devices.join(" and ")),
            route,
            flows: 1,
            devices,
            interface: None,
        }
    }

    fn add_statistics(&self, statistics: &mut Statistics) {
        statistics.rdma_staged_bytes += self.copied.load(Relaxed);
    }

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (total, mut written) = (slices.iter().map(|slice| slice.len()).sum(), 0);
        while written < total {
            match self.rails[self.streams[0]].send(slices, written) {
                0 => break,
                sent => written += sent,
            }
        }
        self.copied.fetch_add(written as u64, Relaxed);
        Ok(written)
    }

    fn read(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let mut reading = self.reading.lock();
        let read = self.rails[self.streams[1]].receive(slices, &mut reading.consumed);
        reading.total += read as u64;
        self.copied.fetch_add(read as u64, Relaxed);
        let is_over = |&&(total, _): &&(u64, End)| reading.total >= total || self.is_halted.load(Acquire);
        match (read, self.farewell.get().filter(is_over), self.failure()) {
            (0, Some((_, end)), _) => Err(io::Error::other(end.clone())),
            (0, None, Some((rail, status))) => Err(io::Error::other(End::Vanished(format!(
                "RDMA from {} has failed: {status}",
                rail.name()
            )))),
            _ => Ok(read),
        }
    }

    fn has_room(&self) -> bool {
        self.rails[self.streams[0]].can_send()
    }

    fn is_flushing(&self) -> bool {
        self.rails[self.streams[0]].is_sending()
    }

    fn has_input(&self) -> bool {
        self.rails.iter().any(Rail::has_news) || self.farewell.get().is_some() || self.has_failed()
    }

    /// Work that a device has refused completes nothing, and so wakes nobody.
    fn has_failed(&self) -> bool {
        self.failure().is_some()
    }

    fn socket(&self) -> &LinkSocket {
        &self.socket
    }

    fn handle_event(&self, _: Ready) {
        let (mut words, mut bytes) = (self.last_words.lock(), [0; 1024]);
        match self.socket.with(|socket| read_some(socket, &mut [IoSliceMut::new(&mut bytes)])) {
            Some(Ok(read)) if words.len() < LAST_WORDS_BYTES => words.extend(&bytes[..read]),
            Some(Err(cause)) => drop(self.farewell.get_or_init(|| farewell_of(&words, &cause))),
            _ => {}
        }
    }

    /// Once this returns, the devices touch no memory for this link or its peer.
    fn halt(&self) {
        self.is_halted.store(true, Release);
        self.rails.iter().for_each(Rail::halt);
    }

    /// The peer first reads all that is known to have arrived.
    fn send_goodbye(&self, goodbye: &Frame) -> bool {
        if !self.has_said_goodbye.swap(true, Relaxed) {
            let mut words = Vec::new();
            Frame::Acknowledgement { received: self.rails[self.streams[0]].confirmed(), asks: false }
                .encode(&mut words);
            goodbye.encode(&mut words);
            // The socket is empty, and a broken one has no listener.
            self.socket.with(|socket| socket.send_with_flags(&words, libc::MSG_NOSIGNAL));
        }
        true
    }

    fn rendezvous(&self) -> Option<&dyn Rendezvous> {
        Some(self)
    }
}

/// A descriptor's kind is the rail to read over, and its key that of the registration on that rail's device.
impl Rendezvous for RdmaTransport {
    fn expose(&self, content: Content<'_>, _: &dyn Fn(Notice)) -> Option<Exposure> {
        let vals = Some(content.section(VALS)).filter(|vals| vals.len() >= IN_PLACE_FROM)?;
        let Readable { registration, address, lease } = self.register(vals)?;
        let rail = self.next_rail.fetch_add(1, Relaxed) % self.rails.len();
        let key = registration.regions[self.rails[rail].nic.index].remote_key;
        let descriptor = Descriptor::of_values(rail as u32, key.into(), address as u64);
        Some(Exposure { descriptor, lease })
    }

    fn admit(&self, descriptor: Descriptor, _: &Envelope) -> Result<Admission, Malformed> {
        if descriptor.is_whole() || descriptor.kind as usize >= self.rails.len() {
            return Err(Malformed(format!("{descriptor:?} is out of place")));
        }
        Ok(Admission::OncePlaced)
    }

    /// The lease is the registration of the memory that the values are read into. Without one, they are copied there.
    fn plan(&self, descriptor: Descriptor, into: Extent) -> FetchPlan {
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
    fn queues(&self) -> usize {
        self.rails.len()
    }

    unsafe fn start_read(&self, number: u64, source: &Source, offset: usize, into: NonNull<[u8]>) -> usize {
        let Descriptor { kind: rail, key, addresses, .. } = source.descriptor;
        let registration = source.lease.as_deref().and_then(|lease| lease.downcast_ref::<Registration>());
        // A pageable bounce buffer is not registered.
        let registration = registration.filter(|own| own.covers(&Extent::Host(into).addresses()));
        let from = addresses[VALS].wrapping_add(offset as u64);
        // SAFETY: as the caller promises, and the source keeps the registration.
        unsafe { self.rails[rail as usize].read(number, from, key as u32, into, registration) }
    }

    fn reap(&self, finished: &mut dyn FnMut(u64, usize)) {
        for rail in &self.rails {
            rail.retire(|number, len, is_copied| {
                if is_copied {
                    self.copied.fetch_add(len as u64, Relaxed);
                }
                finished(number, len);
            });
        }
    }
}
