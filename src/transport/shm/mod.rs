//! The pipe between two processes on one host: rings in a shared segment, and a Unix socket that carries
//! bells and shows the peer's death.

mod cursors;
mod remote;
mod ring;

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use socket2::Socket;

use self::ring::Rings;
use super::pipe::{FetchError, MemoryPipe, Pipe, Span};
use super::socket::LinkSocket;
use crate::base::sync::Mutex;
use crate::base::sys::{Guarded, receive_bytes, send_descriptor};
use crate::memory::Segment;
use crate::van::connect::own_users_pid;
use crate::wire::status::Route;

pub(crate) use remote::Remote;

/// The length of a link's segment. Rings shrink as the job grows, since every pair has two.
pub(crate) fn segment_bytes(peers: u32) -> usize {
    let share = (8 << 20) / peers.max(1).next_power_of_two() as usize;
    Rings::segment_bytes(share.clamp(64 << 10, 1 << 20))
}

pub(crate) struct ShmPipe {
    socket: LinkSocket,
    rings: Rings,
    remote: Option<Remote>,
    hung_up: AtomicBool,
    has_passed: Mutex<bool>,
    /// The file that has come with a bell. Locked while bells are read.
    passed: Mutex<Option<Guarded<OwnedFd>>>,
    /// Whether the peer is another node of this process.
    pub is_own_process: bool,
}

impl ShmPipe {
    pub fn new(socket: Guarded<Socket>, segment: Segment, is_creator: bool, remote: Option<Remote>) -> Self {
        Self {
            is_own_process: own_users_pid(&*socket).is_ok_and(|pid| pid as u32 == std::process::id()),
            socket: LinkSocket::new(socket),
            rings: Rings::new(segment, is_creator),
            remote,
            hung_up: false.into(),
            has_passed: Mutex::default(),
            passed: Mutex::default(),
        }
    }

    /// Writes all the bytes or none, without a system call. If all, returns whether the caller must ring the bell. Only
    /// the link's one writer may call it.
    pub fn write_whole(&self, bytes: &[u8]) -> Option<bool> {
        self.rings.write_whole(bytes)
    }

    /// Gives the peer a file, unless it has been given one or the socket is full. Returns whether it has.
    pub fn pass_once(&self, file: BorrowedFd<'_>) -> bool {
        let mut has_passed = self.has_passed.lock();
        let passes = !*has_passed
            && self.socket.with(|socket| send_descriptor(socket.as_fd(), file).is_ok()) == Some(true);
        *has_passed |= passes;
        passes
    }

    /// The file that the peer has given. It silences the bells before it.
    pub fn take_passed(&self) -> Option<Guarded<OwnedFd>> {
        let mut passed = self.passed.lock();
        while passed.is_none() && self.read_bells(&mut passed) {}
        passed.take()
    }

    /// Returns whether there were any.
    fn read_bells(&self, passed: &mut Option<Guarded<OwnedFd>>) -> bool {
        let received = self.socket.with(|socket| receive_bytes(socket.as_fd(), &mut [0; 256], passed));
        match received.map(|received| received.map_err(|cause| cause.kind())) {
            Some(Ok(1..)) => return true,
            None | Some(Err(ErrorKind::WouldBlock | ErrorKind::Interrupted)) => {}
            Some(Ok(0) | Err(_)) => self.hung_up.store(true, Release),
        }
        false
    }

    pub fn ring_bell(&self) {
        // A full socket is ringing already, and a closed one has no listener.
        self.socket.with(|socket| socket.send_with_flags(&[0], libc::MSG_NOSIGNAL));
    }
}

impl Pipe for ShmPipe {
    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.rings.write(slices, || self.ring_bell())
    }

    fn read(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        // Loaded first, so that all that the peer wrote before it hung up is read.
        let hung_up = self.hung_up.load(Acquire);
        match self.rings.read(slices, || self.ring_bell())? {
            0 if hung_up => Err(ErrorKind::UnexpectedEof.into()),
            read => Ok(read),
        }
    }

    fn finish(&self) {
        // Fails only if the connection has ended already.
        self.socket.with(|socket| socket.shutdown(Shutdown::Write));
    }

    fn socket(&self) -> &LinkSocket {
        &self.socket
    }

    fn route(&self, lends: bool) -> Route {
        Route::Shm { direct: lends }
    }

    fn in_memory(&self) -> Option<&dyn MemoryPipe> {
        Some(self)
    }

    fn as_shm(&self) -> Option<&ShmPipe> {
        Some(self)
    }
}

impl MemoryPipe for ShmPipe {
    fn has_input(&self) -> bool {
        self.rings.has_input() || self.hung_up.load(Acquire)
    }

    fn has_room(&self) -> bool {
        self.rings.has_room()
    }

    fn arm(&self) {
        self.rings.ask_for_bells();
    }

    fn silence(&self) {
        self.read_bells(&mut self.passed.lock());
    }

    fn fetches(&self) -> bool {
        self.remote.is_some()
    }

    unsafe fn fetch(&self, spans: &[Span]) -> Result<(), FetchError> {
        let remote = self.remote.as_ref().expect("loans are accepted only if the pipe fetches");
        // SAFETY: as the caller promises.
        let read = unsafe { remote.read(spans) };
        if self.has_peer_withdrawn() { Err(FetchError::Withdrawn) } else { read }
    }

    fn withdraw(&self) {
        self.rings.withdraw();
    }

    fn has_peer_withdrawn(&self) -> bool {
        self.rings.peer_has_withdrawn()
    }

    fn release(&self) {
        self.rings.release();
    }
}
