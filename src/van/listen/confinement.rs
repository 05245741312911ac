//! Whether a job keeps to loopback.
//!
//! A scheduler whose `DMLC_PS_ROOT_URI` is a loopback address listens there alone, and then no node needs a port that
//! other hosts can reach. A worker or server cannot tell that from its own setting, since loopback also leads to a
//! scheduler that listens on every address, or to a tunnel. So a confined scheduler marks its port with an abstract Unix
//! socket, which exactly the processes that share its loopback can see.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::sys::{Guarded, reserve_standard_descriptors};

fn name_of(root: SocketAddr) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0pslite-confined-{root}"))
}

fn new_socket() -> io::Result<Guarded<Socket>> {
    reserve_standard_descriptors();
    Socket::new(Domain::UNIX, Type::DGRAM, None).map(Guarded::new)
}

/// Says, for as long as it exists, that the scheduler at an address listens only there.
pub(super) struct Mark {
    _socket: Guarded<Socket>,
}

impl Mark {
    pub fn new(root: SocketAddr) -> io::Result<Self> {
        let socket = new_socket()?;
        socket.bind(&name_of(root)?)?;
        Ok(Self { _socket: socket })
    }
}

/// A scheduler sets its mark before it listens. A process that cannot look for the mark takes it to be there.
pub(super) fn is_marked(root: SocketAddr) -> bool {
    let connected = new_socket().and_then(|socket| socket.connect(&name_of(root)?));
    !connected.is_err_and(|cause| cause.kind() == ErrorKind::ConnectionRefused)
}
