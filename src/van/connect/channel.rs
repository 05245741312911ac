//! A connection that carries control messages, and the dialling of one.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use borsh::{BorshDeserialize, BorshSerialize};
use socket2::{Domain, Socket, Type};

use crate::base::sys::sockets::{addresses_of, is_within_host, tune_tcp};
use crate::base::sys::{Guarded, Poller, naming_the_limit, wait_readable, wait_writable};
use crate::diag::log::seconds;
use crate::transport::tcp::{read_some, without_blocking};
use crate::wire::control::Answer;
use crate::wire::packet;
use crate::wire::packet::Alien;
use crate::wire::roster::SharedRoster;

/// The limit for a message from someone who is not yet known.
pub(crate) const GREETING_BYTES: usize = 16 << 10;
const READ_BYTES: usize = 64 << 10;

/// How long a blocking step may take, and what ends it early.
#[derive(Clone, Copy)]
pub(crate) struct Patience<'a> {
    pub limit: Option<Duration>,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl Patience<'_> {
    /// Repeats `attempt`, which may block for the time that it is given, until it has a result.
    pub(super) fn retry<T>(
        self,
        mut attempt: impl FnMut(Duration) -> io::Result<Option<T>>,
    ) -> io::Result<T> {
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

pub(crate) fn new_socket(domain: Domain) -> io::Result<Guarded<Socket>> {
    crate::base::sys::reserve_standard_descriptors();
    Socket::new(domain, Type::STREAM.nonblocking(), None).map(Guarded::new).map_err(naming_the_limit)
}

/// Whether a connection that was there has broken, so that another may well work.
pub(crate) fn is_hiccup(cause: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, UnexpectedEof};
    matches!(cause.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | UnexpectedEof)
}

fn invalid(cause: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

/// What came instead of a packet, if that is why receiving has failed.
pub(crate) fn alien_of(cause: &io::Error) -> Option<Alien> {
    cause.get_ref()?.downcast_ref().copied()
}

pub(crate) struct Channel {
    socket: Guarded<Socket>,
    input: Vec<u8>,
    /// What goes before `output` and may be shared with other channels, and how much of each part has gone.
    ahead: VecDeque<(Arc<[u8]>, usize)>,
    output: Vec<u8>,
    awaits_room: bool,
    /// The kernel reports an error once. If that is to a write, a read finds only the end of the stream.
    write_error: Option<io::Error>,
}

impl Channel {
    pub fn new(socket: Guarded<Socket>) -> Self {
        // Room for any heartbeat, so that none allocates.
        let (input, output) = (Vec::with_capacity(256), Vec::with_capacity(256));
        Self { socket, input, ahead: VecDeque::new(), output, awaits_room: false, write_error: None }
    }

    /// Opens a TCP connection, from `source` if that is given.
    pub fn dial(address: SocketAddr, source: Option<IpAddr>, patience: Patience<'_>) -> io::Result<Self> {
        let socket = new_socket(Domain::for_address(address))?;
        tune_tcp(&socket)?;
        if let Some(source) = source.filter(|source| source.is_ipv4() == address.is_ipv4()) {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        match socket.connect(&address.into()) {
            Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => return Err(cause),
            _ => {}
        }
        let source =
            socket.local_addr()?.as_socket().map_or(String::new(), |own| format!(" from {}", own.ip()));
        patience.retry(|step| Ok(wait_writable(socket.as_fd(), step).then_some(()))).map_err(|cause| {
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
        Ok(Self::new(socket))
    }

    /// The local and the remote address, unless this is a Unix socket or has been reset.
    pub fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        addresses_of(&self.socket).ok()
    }

    /// Whether it leads to another host.
    pub fn is_remote(&self) -> bool {
        self.addresses().is_some_and(|(here, there)| !is_within_host(here, there))
    }

    /// Unlike `addresses`, this does not change with a reset.
    pub fn is_tcp(&self) -> bool {
        self.socket.domain().is_ok_and(|domain| domain != Domain::UNIX)
    }

    pub fn send(&mut self, message: &impl BorshSerialize) {
        packet::encode(message, &mut self.output);
        self.flush();
    }

    /// The same without a copy of the roster, if it has one.
    pub fn send_answer(&mut self, answer: &Answer, roster: &mut SharedRoster) {
        let Some(parts) = roster.packet_of(answer) else { return self.send(answer) };
        let earlier = self.output.drain(..).collect();
        self.ahead.extend([earlier].into_iter().chain(parts).map(|part| (part, 0)));
        self.flush();
    }

    /// Writes what the socket takes. A broken connection shows when it is read.
    pub fn flush(&mut self) {
        let mut write = |bytes: &[u8]| {
            without_blocking(self.socket.send_with_flags(bytes, libc::MSG_NOSIGNAL)).unwrap_or_else(|cause| {
                // A broken pipe follows the other end's close, or an error that has been reported.
                if cause.kind() != ErrorKind::BrokenPipe {
                    self.write_error = Some(cause);
                }
                bytes.len()
            })
        };
        while let Some((part, written)) = self.ahead.front_mut() {
            *written += write(&part[*written..]);
            if *written < part.len() {
                return;
            }
            self.ahead.pop_front();
        }
        let written = write(&self.output);
        self.output.drain(..written);
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty() || !self.ahead.is_empty()
    }

    /// Has a poller that watches this channel report room, for as long as there is something to write.
    pub fn watch_room(&mut self, poller: &Poller, token: u64) {
        let wanted = self.has_output();
        if std::mem::replace(&mut self.awaits_room, wanted) != wanted {
            poller.watch_writable(self.as_fd(), token, wanted);
        }
    }

    /// Whether nothing of a next message has arrived.
    pub fn is_between_messages(&self) -> bool {
        self.input.is_empty()
    }

    /// The next message, if it is all there. Never reads beyond it.
    pub fn receive<T: BorshDeserialize>(&mut self, limit: usize) -> io::Result<Option<T>> {
        loop {
            let missing = packet::missing(&self.input, limit).map_err(invalid)?;
            if missing == 0 {
                let message = packet::decode(&self.input).map_err(invalid);
                self.input.clear();
                return message.map(Some);
            }
            let had = self.input.len();
            self.input.resize(had + missing.min(READ_BYTES), 0);
            let read = read_some(&self.socket, &mut [IoSliceMut::new(&mut self.input[had..])]);
            self.input.truncate(had + *read.as_ref().unwrap_or(&0));
            if read.map_err(|cause| self.write_error.take().unwrap_or(cause))? == 0 {
                return Ok(None);
            }
        }
    }

    pub(super) fn await_answer<T: BorshDeserialize>(
        &mut self,
        limit: usize,
        patience: Patience<'_>,
    ) -> io::Result<T> {
        patience.retry(|step| {
            if self.has_output() {
                self.flush();
            }
            wait_readable([self.socket.as_fd()], Some(step));
            self.receive(limit)
        })
    }

    pub(super) fn into_socket(self) -> Guarded<Socket> {
        self.socket
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
