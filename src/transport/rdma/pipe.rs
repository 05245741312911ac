//! The pipe over queue pairs. Frames are sent through the staging memory of one of them, and registered values are
//! read in place over all.
//!
//! The TCP connection that has set it up stays. It shows the peer's death, and carries the goodbye, since a link
//! must halt its queue pairs before it can let go of what the peer may be reading.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::{Shutdown, SocketAddr};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use socket2::Socket;

use super::{Lane, Registration};
use crate::base::sync::Mutex;
use crate::base::sys::Guarded;
use crate::transport::pipe::{FetchError, MemoryPipe, Pipe, Span};
use crate::transport::socket::LinkSocket;
use crate::transport::tcp::read_some;
use crate::transport::{CLOSED_WITHOUT_GOODBYE, End};
use crate::wire::frame::{Frame, Grant};
use crate::wire::status::Route;

/// More than a receipt and the longest goodbye.
const LAST_WORDS_BYTES: usize = 8 << 10;

#[derive(Default)]
struct Reading {
    total: u64,
    /// Of the first buffer that waits.
    consumed: usize,
}

pub(crate) struct RdmaPipe {
    lanes: Vec<Lane>,
    /// The lanes of the stream that goes out, and of the one that comes in.
    streams: [usize; 2],
    next_lane: AtomicUsize,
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
    pub copied: AtomicU64,
}

fn farewell_of(words: &[u8], cause: &io::Error) -> (u64, End) {
    if let Ok(Some((Frame::Receipt { received: total, .. }, len))) = Frame::decode(words)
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

impl RdmaPipe {
    /// The dialler's stream takes the lane that `turn` picks, and the other end's the next.
    pub fn new(
        socket: Guarded<Socket>,
        addresses: (SocketAddr, SocketAddr),
        lanes: Vec<Lane>,
        turn: usize,
        is_dialled: bool,
    ) -> Self {
        Self {
            streams: [!is_dialled, is_dialled].map(|is_second| (turn + usize::from(is_second)) % lanes.len()),
            lanes,
            next_lane: turn.into(),
            reading: Mutex::default(),
            socket: LinkSocket::new(socket),
            addresses,
            last_words: Mutex::default(),
            farewell: OnceLock::new(),
            is_halted: false.into(),
            has_said_goodbye: false.into(),
            copied: 0.into(),
        }
    }

    pub fn lanes(&self) -> usize {
        self.lanes.len()
    }

    /// The ports at this end.
    pub fn ports(&self) -> Vec<String> {
        self.lanes.iter().map(|lane| lane.offer.name.clone()).collect()
    }

    /// What the peer needs to read the values at this address in place.
    pub fn grant(&self, address: usize, registration: &Registration) -> Grant {
        let lane = self.next_lane.fetch_add(1, Relaxed) % self.lanes.len();
        let key = registration.regions[self.lanes[lane].nic.index].remote_key;
        Grant { address: address as u64, key, lane: lane as u8 }
    }

    /// Starts to read what is granted from `offset` on, and returns how much.
    ///
    /// # Safety
    /// As for [`Lane::read`]. The grant's lane exists.
    pub unsafe fn start_read(
        &self,
        loan: u64,
        grant: Grant,
        offset: usize,
        into: NonNull<[u8]>,
        registration: Option<&Registration>,
    ) -> usize {
        let from = (grant.address.wrapping_add(offset as u64), grant.key);
        // SAFETY: as the caller promises.
        unsafe { self.lanes[usize::from(grant.lane)].read(loan, from, into, registration) }
    }

    /// Ends the work that has completed. `note` hears of each read: its loan and its length.
    pub fn retire(&self, mut note: impl FnMut(u64, usize)) {
        for lane in &self.lanes {
            lane.retire(|loan, len, is_copied| {
                self.copied.fetch_add(if is_copied { len as u64 } else { 0 }, Relaxed);
                note(loan, len);
            });
        }
    }

    pub fn awaits_confirmation(&self) -> bool {
        self.lanes[self.streams[0]].confirmed().1
    }

    /// As [`Lane::halt`].
    pub fn halt(&self) {
        self.is_halted.store(true, Release);
        self.lanes.iter().for_each(Lane::halt);
    }

    /// Call it after `halt`. The peer first reads all that is known to have arrived.
    pub fn say_goodbye(&self, goodbye: &Frame) {
        if !self.has_said_goodbye.swap(true, Relaxed) {
            let mut words = Vec::new();
            Frame::Receipt { received: self.lanes[self.streams[0]].confirmed().0, asks: false }
                .encode(&mut words);
            goodbye.encode(&mut words);
            // The socket is empty, and a broken one has no listener.
            self.socket.with(|socket| socket.send_with_flags(&words, libc::MSG_NOSIGNAL));
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure().is_some()
    }

    fn failure(&self) -> Option<(&Lane, &str)> {
        self.lanes
            .iter()
            .find_map(|lane| Some((lane, lane.failure()?)))
            .filter(|_| !self.is_halted.load(Acquire))
    }
}

impl Pipe for RdmaPipe {
    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (total, mut written) = (slices.iter().map(|slice| slice.len()).sum(), 0);
        while written < total {
            match self.lanes[self.streams[0]].send(slices, written) {
                0 => break,
                sent => written += sent,
            }
        }
        self.copied.fetch_add(written as u64, Relaxed);
        Ok(written)
    }

    fn read(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let mut reading = self.reading.lock();
        let read = self.lanes[self.streams[1]].receive(slices, &mut reading.consumed);
        reading.total += read as u64;
        self.copied.fetch_add(read as u64, Relaxed);
        let is_over = |&&(total, _): &&(u64, End)| reading.total >= total || self.is_halted.load(Acquire);
        match (read, self.farewell.get().filter(is_over), self.failure()) {
            (0, Some((_, end)), _) => Err(io::Error::other(end.clone())),
            (0, None, Some((lane, status))) => Err(io::Error::other(End::Vanished(format!(
                "RDMA from {} has failed: {status}",
                lane.name()
            )))),
            _ => Ok(read),
        }
    }

    fn finish(&self) {
        // Fails only if the connection has ended already.
        self.socket.with(|socket| socket.shutdown(Shutdown::Write));
    }

    fn socket(&self) -> &LinkSocket {
        &self.socket
    }

    fn route(&self, _lends: bool) -> Route {
        Route::Rdma { local: self.addresses.0, peer: self.addresses.1 }
    }

    fn in_memory(&self) -> Option<&dyn MemoryPipe> {
        Some(self)
    }

    fn as_rdma(&self) -> Option<&RdmaPipe> {
        Some(self)
    }
}

impl MemoryPipe for RdmaPipe {
    fn has_input(&self) -> bool {
        self.lanes.iter().any(Lane::has_news) || self.farewell.get().is_some() || self.has_failed()
    }

    fn has_room(&self) -> bool {
        self.lanes[self.streams[0]].can_send()
    }

    /// The bell is the device's.
    fn arm(&self) {}

    fn silence(&self) {
        let (mut words, mut bytes) = (self.last_words.lock(), [0; 1024]);
        match self.socket.with(|socket| read_some(socket, &mut [IoSliceMut::new(&mut bytes)])) {
            Some(Ok(read)) if words.len() < LAST_WORDS_BYTES => words.extend(&bytes[..read]),
            Some(Err(cause)) => drop(self.farewell.get_or_init(|| farewell_of(&words, &cause))),
            _ => {}
        }
    }

    fn fetches(&self) -> bool {
        false
    }

    unsafe fn fetch(&self, _: &[Span]) -> Result<(), FetchError> {
        unreachable!("loans are accepted only if the pipe fetches")
    }

    /// The link has halted it already.
    fn withdraw(&self) {}

    /// A read then fails instead.
    fn has_peer_withdrawn(&self) -> bool {
        false
    }

    fn release(&self) {}
}
