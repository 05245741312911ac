//! Reading and writing the flows of a link, and noticing that they have broken.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use socket2::Socket;

use super::stripes::{Cursor, STRIPE_BYTES, clip, clip_mut};
use super::unsent::UnsentLimit;
use super::watch::{IDLE_FLOW, Watch};
use crate::base::sync::Mutex;
use crate::base::sys::interfaces::Interface;
use crate::base::sys::sockets::{read_some, without_blocking};
use crate::base::sys::{Guarded, Poller, Ready, interfaces, silence_of};
use crate::transport::socket::shut_down;
use crate::transport::{
    Break, Capabilities, Connection, Description, Equipment, LinkSocket, Resumable, Transport, is_break,
};
use crate::wire::status::Route;

pub(crate) struct TcpTransport {
    socket: LinkSocket,
    connection: Mutex<Connection>,
    /// The kernel reports an error once. Unless the reader is told at once, it finds only the end of the stream.
    fault: Mutex<Option<io::Error>>,
    read: Cursor,
    written: Cursor,
    unsent: UnsentLimit,
    watch: Mutex<Option<Watch>>,
    /// Whether the flow that is next to write has no room, and the poller watches for some.
    is_blocked: AtomicBool,
    /// Held to change `is_blocked` and the watch together.
    blocking: Mutex<()>,
}

impl TcpTransport {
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
            is_blocked: false.into(),
            blocking: Mutex::default(),
        }
    }

    /// Starts or ends the watch for room in the flow that is next to write.
    fn set_blocked(&self, is_blocked: bool) {
        let _blocking = self.blocking.lock();
        if self.is_blocked.swap(is_blocked, SeqCst) == is_blocked {
            return;
        }
        self.socket.with_flows(|flows| {
            let next = self.written.flow(flows.len());
            if is_blocked {
                self.unsent.adapt(flows, next);
            }
            if let Some(watch) = &mut *self.watch.lock() {
                watch.write_to(flows, if is_blocked { Some(next) } else { None });
            }
        });
    }

    /// Breaks the connection if a flow has failed. The stream might not get there for a long time.
    fn look_for_fault(&self) {
        self.socket.with_flows(|flows| {
            if let Some(cause) = flows.iter().find_map(|flow| flow.take_error().ok()?) {
                self.give_up(flows, cause);
            }
        });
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
        if next != first
            && let Some(watch) = &mut *self.watch.lock()
        {
            watch.read_from(flows, next);
        }
        read
    }
}

impl Transport for TcpTransport {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_polled: false,
            has_cheap_writes: false,
            is_read_in_place: false,
            may_pin_pages: false,
            is_local: false,
        }
    }

    fn describe(&self, interfaces: &[Interface]) -> Description {
        let Connection { local, peer, flows, .. } = self.connection();
        let interface = interfaces::name_of(local.ip(), interfaces).map(String::from);
        let mut name = format!("tcp on {}", interface.clone().unwrap_or_else(|| local.ip().to_string()));
        if flows > 1 {
            name += &format!(" ({flows} flows)");
        }
        Description { name, route: Route::Tcp { local, peer }, flows, devices: Vec::new(), interface }
    }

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

    fn has_room(&self) -> bool {
        !self.is_blocked.load(SeqCst)
    }

    fn await_room(&self) {
        self.set_blocked(true);
    }

    fn socket(&self) -> &LinkSocket {
        &self.socket
    }

    fn watch(&self, poller: &Arc<Poller>, token: u64) -> io::Result<()> {
        let started = self.socket.with_flows(|flows| Watch::start(poller, token, flows)).transpose()?;
        *self.watch.lock() = started;
        Ok(())
    }

    fn handle_event(&self, ready: Ready) {
        if ready.readable && ready.token & IDLE_FLOW != 0 {
            self.look_for_fault();
        }
        if ready.writable {
            self.set_blocked(false);
        }
    }

    fn resumable(&self) -> Option<&dyn Resumable> {
        Some(self)
    }
}

impl Resumable for TcpTransport {
    fn connection(&self) -> Connection {
        *self.connection.lock()
    }

    fn take_down(&self, cause: &io::Error) -> Break {
        let Connection { number, is_dialled, local, peer, .. } = self.connection();
        let least_silence =
            |flows: &[Guarded<Socket>]| flows.iter().map(|flow| silence_of(flow.as_fd())).min();
        let fault = self.fault.lock().take();
        let cause = fault.as_ref().unwrap_or(cause);
        let what = if cause.kind() == ErrorKind::UnexpectedEof { "closed".into() } else { cause.to_string() };
        Break {
            connection: number,
            address: if is_dialled { Some(peer) } else { None },
            symptom: format!("TCP from {local} to {peer}: {what}"),
            silence: self.socket.with_flows(least_silence).flatten().unwrap_or_default(),
        }
    }

    fn reconnect(&self, flows: Vec<Guarded<Socket>>, _: Equipment) {
        self.read.rewind();
        self.written.rewind();
        self.unsent.restart();
        *self.watch.lock() = None;
        *self.fault.lock() = None;
        self.is_blocked.store(false, SeqCst);
        self.socket.set(flows);
    }

    fn confirm(&self, connection: Connection) {
        *self.connection.lock() = connection;
    }
}
