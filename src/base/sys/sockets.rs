//! Making stream sockets and reading from them, and their addresses and options.

use std::io::{self, ErrorKind, IoSliceMut, Read};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use super::{Guarded, naming_the_limit, reserve_standard_descriptors};

/// A non-blocking stream socket.
pub(crate) fn new_socket(domain: Domain) -> io::Result<Guarded<Socket>> {
    reserve_standard_descriptors();
    Socket::new(domain, Type::STREAM.nonblocking(), None).map(Guarded::new).map_err(naming_the_limit)
}

/// The pid of the process at the other end of a Unix socket, if it belongs to this user.
pub(crate) fn own_users_pid(socket: &impl AsFd) -> io::Result<libc::pid_t> {
    let (peer, own) = (getsockopt(socket, PeerCredentials)?, nix::unistd::geteuid().as_raw());
    if peer.uid() != own {
        return Err(io::Error::other(format!(
            "one end runs as user {} and the other as user {own}",
            peer.uid()
        )));
    }
    Ok(peer.pid())
}

/// Turns "try again" into no bytes.
#[inline]
pub(crate) fn without_blocking(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
        other => other,
    }
}

/// Reads what has arrived, which may be nothing. The end of the stream is an error.
pub(crate) fn read_some(mut socket: &Socket, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    let read = match slices {
        [only] => socket.read(only),
        _ => socket.read_vectored(slices),
    };
    match read {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        other => without_blocking(other),
    }
}

/// Sets up a TCP socket for control messages. A listener passes this on to the connections that it accepts.
pub(crate) fn tune_tcp(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    // A reset may reach one end only, and the other would wait for an answer that never comes. The first probe shows
    // that. The rest are spread over an hour, since judging silence is up to PS_PEER_TIMEOUT.
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(1));
    socket.set_tcp_keepalive(&probes.with_interval(Duration::from_secs(30)).with_retries(120))
}

/// An IPv4 address is written as such, also where an IPv6 socket reports it. `None` for a Unix socket.
pub(crate) fn plain(address: &SockAddr) -> Option<SocketAddr> {
    address.as_socket().map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()))
}

/// The local and the remote address of a TCP connection.
pub(crate) fn addresses_of(socket: &Socket) -> io::Result<(SocketAddr, SocketAddr)> {
    let both = plain(&socket.local_addr()?).zip(plain(&socket.peer_addr()?));
    both.ok_or(ErrorKind::AddrNotAvailable.into())
}

/// Whether a connection between these addresses stays on this host.
pub(crate) fn is_within_host(local: SocketAddr, peer: SocketAddr) -> bool {
    local.ip() == peer.ip() || peer.ip().is_loopback()
}
