//! The pipe over a TCP connection.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use super::channel::addresses_of;
use super::pipe::{Pipe, Route};
use crate::sys::Guarded;

/// What the kernel has taken cannot be overtaken by a higher priority, so it gets little ahead of time.
const UNSENT_BYTES: u32 = 512 << 10;
const PROBES: u32 = 3;

pub(super) struct TcpPipe {
    socket: Guarded<Socket>,
    route: Route,
}

impl TcpPipe {
    pub fn new(socket: Guarded<Socket>, peer_timeout: Option<Duration>) -> io::Result<Self> {
        socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
        // Heartbeats take another connection, and so do not show that this one has been cut.
        if let Some(timeout) = peer_timeout {
            let interval = (timeout / (PROBES + 1)).clamp(Duration::from_secs(1), Duration::from_secs(3600));
            let probes = TcpKeepalive::new().with_time(interval).with_interval(interval).with_retries(PROBES);
            socket.set_tcp_keepalive(&probes)?;
            // Twice as long, so that a frozen peer is named by its silence first.
            socket.set_tcp_user_timeout(Some(interval * (PROBES + 1) * 2))?;
        }
        let (local, peer) = addresses_of(&socket)?;
        Ok(Self { socket, route: Route::Tcp { local, peer } })
    }
}

/// Turns "try again" into no bytes.
pub(super) fn without_blocking(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
        other => other,
    }
}

/// Reads what has arrived, which may be nothing. The end of the stream is an error.
pub(super) fn read_some(mut socket: &Socket, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    let read = match slices {
        [only] => socket.read(only),
        _ => socket.read_vectored(slices),
    };
    match read {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        other => without_blocking(other),
    }
}

impl Pipe for TcpPipe {
    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        without_blocking(match slices {
            [only] => self.socket.send_with_flags(only, libc::MSG_NOSIGNAL),
            _ => self.socket.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL),
        })
    }

    fn read(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        read_some(&self.socket, slices)
    }

    fn finish(&self) {
        // Fails only if the connection has ended already.
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn route(&self, _lends: bool) -> Route {
        self.route
    }
}
