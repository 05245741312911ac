//! The pipe over a TCP connection, which has one flow or several.

mod stripes;
mod unsent;
mod watch;

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use self::stripes::{Cursor, STRIPE_BYTES, clip, clip_mut};
use self::unsent::UnsentLimit;
use self::watch::Watch;
use super::End;
use super::pipe::Pipe;
use super::socket::LinkSocket;
use crate::base::sync::Mutex;
use crate::base::sys::sockets::{addresses_of, is_within_host};
use crate::base::sys::{Guarded, Poller, silence_of};
use crate::wire::status::Route;

pub(crate) use watch::IDLE_FLOW;

/// Has the kernel give a connection up when it has been dead for one of so many `shares` of the timeout.
pub(crate) fn keep_alive(socket: &Socket, peer_timeout: Option<Duration>, shares: u32) -> io::Result<()> {
    let interval = peer_timeout.map_or(Duration::from_secs(60), |timeout| timeout / 12);
    let interval = interval.clamp(Duration::from_secs(1), Duration::from_secs(3600));
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))?;
    // The least is above the kernel's first retransmissions, and the most is what it can store.
    let limit = |timeout: Duration| {
        (timeout / shares).clamp(Duration::from_millis(500), Duration::from_secs(1 << 20))
    };
    socket.set_tcp_user_timeout(peer_timeout.map(limit))
}

/// One of the connections that carry a link in turn. Its flows are made together, and break together.
#[derive(Clone, Copy)]
pub(crate) struct Connection {
    /// The dialler's number for it. Later ones have larger numbers.
    pub number: u64,
    pub is_dialled: bool,
    pub flows: u8,
    /// Of the first flow, as is `peer`.
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

impl Connection {
    /// Sets sockets up for a link.
    pub fn over(
        flows: &[Guarded<Socket>],
        number: u64,
        is_dialled: bool,
        peer_timeout: Option<Duration>,
    ) -> io::Result<Self> {
        for flow in flows {
            unsent::start(flow)?;
            // Heartbeats take another connection, and so do not show that this one has been cut. The kernel gives it
            // up after one to two thirds of the timeout, which leaves the rest for dialling again.
            keep_alive(flow, peer_timeout, 3)?;
        }
        let (local, peer) = addresses_of(&flows[0])?;
        if is_within_host(local, peer) {
            // Within a host there is no network to congest, and BBR would pace each packet by a timer. Every kernel has
            // Reno, and a refusal costs only speed.
            flows.iter().for_each(|flow| drop(flow.set_tcp_congestion(b"reno")));
        }
        Ok(Self { number, is_dialled, flows: flows.len() as u8, local, peer })
    }
}

pub(crate) struct TcpPipe {
    socket: LinkSocket,
    pub connection: Mutex<Connection>,
    /// The kernel reports an error once. Unless the reader is told at once, it finds only the end of the stream.
    pub fault: Mutex<Option<io::Error>>,
    read: Cursor,
    written: Cursor,
    unsent: UnsentLimit,
    watch: Mutex<Option<Watch>>,
}

impl TcpPipe {
    /// `peers` is how many links this node may have.
    pub fn new(flows: Vec<Guarded<Socket>>, connection: Connection, peers: u32) -> Self {
        Self {
            socket: LinkSocket::of_flows(flows),
            connection: Mutex::new(connection),
            fault: Mutex::new(None),
            read: Cursor::default(),
            written: Cursor::default(),
            unsent: UnsentLimit::new(peers),
            watch: Mutex::new(None),
        }
    }

    /// Gives a pipe that has no sockets new ones. No thread may be reading or writing.
    pub fn reconnect(&self, flows: Vec<Guarded<Socket>>) {
        self.read.rewind();
        self.written.rewind();
        self.unsent.restart();
        *self.watch.lock() = None;
        self.socket.set(flows);
    }

    pub fn start_watching(&self, poller: &Arc<Poller>, token: u64) -> io::Result<()> {
        let started = self.socket.with_flows(|flows| Watch::start(poller, token, flows)).transpose()?;
        *self.watch.lock() = started;
        Ok(())
    }

    /// Starts or ends the watch for room in the flow that is next to write.
    pub fn watch_room(&self, wanted: bool) {
        self.socket.with_flows(|flows| {
            let next = wanted.then(|| self.written.flow(flows.len()));
            next.inspect(|&next| self.unsent.adapt(flows, next));
            self.watch.lock().iter_mut().for_each(|watch| watch.write_to(flows, next));
        });
    }

    /// Breaks the connection if a flow has failed. The stream might not get there for a long time.
    pub fn look_for_fault(&self) {
        self.socket.with_flows(|flows| {
            if let Some(cause) = flows.iter().find_map(|flow| flow.take_error().ok()?) {
                self.give_up(flows, cause);
            }
        });
    }

    /// The time since anything came by any flow.
    pub fn silence(&self) -> Duration {
        let least = |flows: &[Guarded<Socket>]| flows.iter().map(|flow| silence_of(flow.as_fd())).min();
        self.socket.with_flows(least).flatten().unwrap_or_default()
    }

    /// Leaves a fault to the reader, which deals with it once it has read what the peer sent last.
    fn give_up(&self, flows: &[Guarded<Socket>], cause: io::Error) {
        if cause.kind() != ErrorKind::BrokenPipe {
            *self.fault.lock() = Some(cause);
        }
        shut_down(flows, Shutdown::Both);
    }

    fn write_some(
        &self,
        flows: &[Guarded<Socket>],
        flow: &Socket,
        slices: &[IoSlice<'_>],
        flags: libc::c_int,
    ) -> io::Result<usize> {
        let written = match slices {
            [only] => flow.send_with_flags(only, flags | libc::MSG_NOSIGNAL),
            _ => flow.send_vectored_with_flags(slices, flags | libc::MSG_NOSIGNAL),
        };
        match without_blocking(written) {
            Err(cause) if is_break(&cause) => {
                self.give_up(flows, cause);
                Ok(0)
            }
            other => other,
        }
    }

    fn read_stripes(&self, flows: &[Guarded<Socket>], slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let (first, len) = (self.read.flow(flows.len()), slices.iter().map(|slice| slice.len()).sum());
        let read = self.read.deal(flows, len, STRIPE_BYTES, |flow, part| {
            match read_some(flow, &mut clip_mut(slices, part.clone())) {
                // The earlier stripes count, and the next read finds the end of the stream.
                Err(cause) if part.start > 0 && is_break(&cause) => {
                    if cause.kind() != ErrorKind::UnexpectedEof {
                        self.give_up(flows, cause);
                    }
                    Ok(0)
                }
                other => other,
            }
        });
        let next = self.read.flow(flows.len());
        if next != first {
            self.watch.lock().iter_mut().for_each(|watch| watch.read_from(flows, next));
        }
        read
    }
}

fn shut_down(flows: &[Guarded<Socket>], how: Shutdown) {
    for flow in flows {
        // Fails only if the flow has ended already.
        let _ = flow.shutdown(how);
    }
}

/// Whether a call has failed for its connection, and not for the program's memory or a GPU.
pub(crate) fn is_break(cause: &io::Error) -> bool {
    cause.raw_os_error() != Some(libc::EFAULT) && !cause.get_ref().is_some_and(|inner| inner.is::<End>())
}

/// Turns "try again" into no bytes.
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

/// Between two connections it takes nothing, and has nothing.
impl Pipe for TcpPipe {
    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let len = slices.iter().map(|slice| slice.len()).sum();
        let written = self.socket.with_flows(|flows| {
            let deal = |most, flags| {
                self.written.deal(flows, len, most, |flow, part| {
                    self.write_some(flows, flow, &clip(slices, part), flags)
                })
            };
            match (flows, self.unsent.small_packet()) {
                (_, Some(packet)) if len > packet => {
                    // Flows that have become fast may never be full again.
                    self.unsent.adapt(flows, self.written.flow(flows.len()));
                    deal(packet, libc::MSG_EOR)
                }
                ([only], _) => self.write_some(flows, only, slices, 0),
                _ => deal(STRIPE_BYTES, 0),
            }
        });
        written.unwrap_or(Ok(0))
    }

    fn read(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let read = self.socket.with_flows(|flows| match flows {
            [only] => read_some(only, slices),
            _ => self.read_stripes(flows, slices),
        });
        read.unwrap_or(Ok(0))
    }

    fn finish(&self) {
        self.socket.with_flows(|flows| shut_down(flows, Shutdown::Write));
    }

    fn socket(&self) -> &LinkSocket {
        &self.socket
    }

    fn route(&self, _lends: bool) -> Route {
        let Connection { local, peer, .. } = *self.connection.lock();
        Route::Tcp { local, peer }
    }

    fn as_tcp(&self) -> Option<&TcpPipe> {
        Some(self)
    }
}
