//! The addresses and options of TCP sockets.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{SockAddr, Socket, TcpKeepalive};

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
