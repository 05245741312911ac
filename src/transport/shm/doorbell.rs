//! The Unix socket of a link. A byte on it wakes the peer, and one file can be passed with such a byte.

use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use socket2::Socket;

use crate::base::sync::Mutex;
use crate::base::sys::{Guarded, receive_bytes, send_descriptor};
use crate::transport::LinkSocket;

pub(super) struct SocketDoorbell {
    pub socket: LinkSocket,
    has_hung_up: AtomicBool,
    has_passed: Mutex<bool>,
    /// The file that the peer has passed. Locked while the socket is read.
    passed: Mutex<Option<Guarded<OwnedFd>>>,
}

impl SocketDoorbell {
    pub fn new(socket: Guarded<Socket>) -> Self {
        Self {
            socket: LinkSocket::new(socket),
            has_hung_up: false.into(),
            has_passed: Mutex::default(),
            passed: Mutex::default(),
        }
    }

    pub fn ring(&self) {
        // A full socket is ringing already, and a closed one has no listener.
        self.socket.with(|socket| socket.send_with_flags(&[0], libc::MSG_NOSIGNAL));
    }

    pub fn silence(&self) {
        self.read(&mut self.passed.lock());
    }

    /// Whether a read has found the peer's end closed.
    pub fn has_hung_up(&self) -> bool {
        self.has_hung_up.load(Acquire)
    }

    /// Gives the peer a file, unless it has been given one or the socket is full. Returns whether this call has.
    pub fn pass_once(&self, file: BorrowedFd<'_>) -> bool {
        let mut has_passed = self.has_passed.lock();
        if *has_passed {
            return false;
        }
        *has_passed = self.socket.with(|socket| send_descriptor(socket.as_fd(), file).is_ok()) == Some(true);
        *has_passed
    }

    /// The file that the peer has passed. The rings before it are silenced.
    pub fn take_passed(&self) -> Option<Guarded<OwnedFd>> {
        let mut passed = self.passed.lock();
        while passed.is_none() && self.read(&mut passed) {}
        passed.take()
    }

    /// Returns whether there were any bytes.
    fn read(&self, passed: &mut Option<Guarded<OwnedFd>>) -> bool {
        let received = self.socket.with(|socket| receive_bytes(socket.as_fd(), &mut [0; 256], passed));
        match received.map(|received| received.map_err(|cause| cause.kind())) {
            Some(Ok(1..)) => return true,
            None | Some(Err(ErrorKind::WouldBlock | ErrorKind::Interrupted)) => {}
            Some(Ok(0) | Err(_)) => self.has_hung_up.store(true, Release),
        }
        false
    }
}
