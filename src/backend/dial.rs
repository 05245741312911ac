//! Opening a TCP connection, in steps that can be cancelled.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket};

use crate::base::sys::sockets::{addresses_of, new_socket, tune_tcp};
use crate::base::sys::{Guarded, wait_writable};
use crate::base::text::seconds;

/// How long a blocking step may take, and what ends it early.
#[derive(Clone, Copy)]
pub(crate) struct WaitLimit<'a> {
    pub limit: Option<Duration>,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl WaitLimit<'_> {
    /// Repeats `wait`, which may block for the time that it is given, until it returns true.
    pub fn until(self, mut wait: impl FnMut(Duration) -> bool) -> io::Result<()> {
        self.retry(|step| Ok(if wait(step) { Some(()) } else { None }))
    }

    /// Repeats `attempt`, which may block for the time that it is given, until it has a result.
    pub fn retry<T>(self, mut attempt: impl FnMut(Duration) -> io::Result<Option<T>>) -> io::Result<T> {
        let start = Instant::now();
        loop {
            if let Some(result) = attempt(Duration::from_millis(50))? {
                return Ok(result);
            }
            if (self.is_cancelled)() || self.limit.is_some_and(|limit| start.elapsed() >= limit) {
                return Err(io::Error::new(
                    ErrorKind::TimedOut,
                    format!("no answer in {}", seconds(start.elapsed())),
                ));
            }
        }
    }
}

/// Sleeps between two tries at a connection: the longer, the longer they have gone on.
pub(crate) fn back_off(began: Instant) {
    std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(500)));
}

/// Opens a TCP connection, from `source` if that is given.
pub(crate) fn dial_tcp(
    address: SocketAddr,
    source: Option<IpAddr>,
    wait: WaitLimit<'_>,
) -> io::Result<Guarded<Socket>> {
    let socket = new_socket(Domain::for_address(address))?;
    tune_tcp(&socket)?;
    if let Some(source) = source.filter(|source| source.is_ipv4() == address.is_ipv4()) {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    match socket.connect(&address.into()) {
        Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => return Err(cause),
        _ => {}
    }
    let source = socket.local_addr()?.as_socket().map_or(String::new(), |own| format!(" from {}", own.ip()));
    wait.until(|step| wait_writable(socket.as_fd(), step)).map_err(|cause| {
        io::Error::new(
            cause.kind(),
            format!(
                "{cause} to a connection{source}, so a firewall may drop port {}, or no route may lead there",
                address.port()
            ),
        )
    })?;
    if let Some(cause) = socket.take_error()? {
        return Err(cause);
    }
    // The kernel can pick the very port that nobody listens on yet, and connect the socket to itself.
    if addresses_of(&socket).is_ok_and(|(local, peer)| local == peer) {
        socket.set_linger(Some(Duration::ZERO))?;
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(socket)
}
