//! Ports for nodes to listen on.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// A port that is bound but not listened on. The kernel gives it to nobody who asks for any port, and lets a
/// node that names it listen there, so no other test can take it in between.
pub struct ReservedPort(Socket);

impl ReservedPort {
    pub fn on_loopback() -> Self {
        Self::on(Ipv4Addr::LOCALHOST)
    }

    pub fn on(host: impl Into<IpAddr>) -> Self {
        let address = SocketAddr::new(host.into(), 0);
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&address.into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    pub fn port(&self) -> u16 {
        self.address().port()
    }
}
