//! Names in the abstract namespace of Unix sockets. Every process of the same network namespace can see one, and the
//! kernel frees it when its holder ends.

use std::io::{self, ErrorKind};

use socket2::{Domain, SockAddr, Socket, Type};

use super::{Guarded, reserve_standard_descriptors};

fn socket_and_address(name: &str) -> io::Result<(Guarded<Socket>, SockAddr)> {
    reserve_standard_descriptors();
    let socket = Guarded::new(Socket::new(Domain::UNIX, Type::DGRAM, None)?);
    Ok((socket, SockAddr::unix(format!("\0{name}"))?))
}

/// Holds a name for as long as it exists. Nothing is ever sent to it.
pub(crate) struct AbstractName {
    _socket: Guarded<Socket>,
}

impl AbstractName {
    pub fn hold(name: &str) -> io::Result<Self> {
        let (socket, address) = socket_and_address(name)?;
        socket.bind(&address)?;
        Ok(Self { _socket: socket })
    }

    /// `None` if the kernel does not say.
    pub fn is_held(name: &str) -> Option<bool> {
        let (socket, address) = socket_and_address(name).ok()?;
        match socket.connect(&address) {
            Ok(()) => Some(true),
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => Some(false),
            Err(_) => None,
        }
    }
}
