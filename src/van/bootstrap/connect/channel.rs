//! A connection that carries control messages, and the dialling of one.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use socket2::{Domain, Socket};

use super::dial_error::{DialError, out_of_place};
use crate::backend::dial::{WaitLimit, dial_tcp};
use crate::base::config::{Prover, Token};
use crate::base::sys::sockets::{addresses_of, is_within_host, read_some, without_blocking};
use crate::base::sys::{Guarded, Poller, wait_readable};
use crate::transport::CLOSED_WITHOUT_GOODBYE;
use crate::wire::control::{Answer, Greeting};
use crate::wire::packet;
use crate::wire::shared_roster::SharedRoster;

/// The limit for a message from someone who is not yet known.
pub(crate) const GREETING_BYTES: usize = 16 << 10;
/// The longest answer of someone who has yet to prove the token.
pub(crate) const UNPROVEN_BYTES: usize = 1 << 10;
const READ_BYTES: usize = 64 << 10;

/// Whether a connection that was there has broken, so that another may well work.
pub(crate) fn is_transient(cause: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, UnexpectedEof};
    matches!(cause.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | UnexpectedEof)
}

/// Why a control connection ended, with its other end as "it".
pub(crate) fn loss_of(cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::UnexpectedEof => CLOSED_WITHOUT_GOODBYE.into(),
        ErrorKind::ConnectionReset => "its connection was reset without a goodbye".into(),
        ErrorKind::InvalidData => cause.to_string(),
        _ => format!("its connection failed ({cause})"),
    }
}

fn invalid(cause: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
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
    pub fn dial(address: SocketAddr, source: Option<IpAddr>, wait: WaitLimit<'_>) -> io::Result<Self> {
        dial_tcp(address, source, wait).map(Self::new)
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
        self.socket.domain().is_ok_and(|domain| [Domain::IPV4, Domain::IPV6].contains(&domain))
    }

    pub fn send(&mut self, message: &impl BorshSerialize) {
        packet::encode(message, &mut self.output);
        self.flush();
    }

    /// Sends an answer. If it holds a roster, its bytes are shared with other channels and not copied.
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
                // A broken transport follows the other end's close, or an error that has been reported.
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
        wait: WaitLimit<'_>,
    ) -> io::Result<T> {
        wait.retry(|step| {
            if self.has_output() {
                self.flush();
            }
            wait_readable([self.socket.as_fd()], Some(step));
            self.receive(limit)
        })
    }

    fn hear(&mut self, limit: usize, wait: WaitLimit<'_>) -> Result<Answer, DialError> {
        match self.await_answer(limit, wait) {
            Ok(Answer::Refused { reason }) => Err(DialError::Refused(reason)),
            Ok(Answer::Retry { reason }) => Err(io::Error::new(ErrorKind::ConnectionAborted, reason).into()),
            Err(cause) if cause.kind() == ErrorKind::TimedOut => Err(io::Error::new(
                cause.kind(),
                format!("it has accepted the connection, and gives {cause}"),
            )
            .into()),
            other => Ok(other?),
        }
    }

    /// Sends a greeting, and waits for an answer of up to `limit` bytes.
    pub fn ask(
        &mut self,
        greeting: &Greeting,
        limit: usize,
        wait: WaitLimit<'_>,
    ) -> Result<Answer, DialError> {
        self.send(greeting);
        self.hear(limit, wait)
    }

    /// Proves the token, if there is one, and has the other end prove it. That end goes last, so that a stranger
    /// who dials a node gets nothing to test guesses against.
    pub fn prove(&mut self, token: Option<&Token>, wait: WaitLimit<'_>) -> Result<(), DialError> {
        let Some(token) = token else { return Ok(()) };
        let own = crate::base::sys::nonce()?;
        let Answer::Challenge(its) = self.ask(&Greeting::Knock(own), UNPROVEN_BYTES, wait)? else {
            return Err(out_of_place());
        };
        match self.ask(&Greeting::Proof(token.prove(Prover::Dialler, &[own, its])), UNPROVEN_BYTES, wait)? {
            Answer::Proof(proof) if token.accepts(Prover::Listener, &[own, its], &proof) => Ok(()),
            _ => Err(DialError::Unfit("it cannot prove that it knows this node's PS_JOB_TOKEN".into())),
        }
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
