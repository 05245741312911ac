//! A node's sockets: one that listens, and a dealer to each node that it sends to.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::codec::{self, Control, Extension, Header};
use super::socket::{Context, Frame, Kind, Socket};
use crate::backend::listen::Listener;
use crate::base::config::{Config, Role, ZmqWire};
use crate::base::sync::Mutex;
use crate::base::sys::Poller;

/// How long a dropped dealer may go on sending its last messages. Everything else has been waited for by then.
const LINGER: Duration = Duration::from_secs(1);

/// Makes a node's sockets.
pub(super) struct Sockets {
    pub wire: ZmqWire,
    role: Role,
    /// Under `DMLC_LOCAL`, ps-lite has Unix sockets that are named after the ports.
    is_local: bool,
    /// `None` once the node has left.
    context: Mutex<Option<Arc<Context>>>,
    /// The dealers whose connections have begun or ended.
    pub changes: Poller,
    control_messages: AtomicU32,
    socket_file: Mutex<Option<PathBuf>>,
}

impl Sockets {
    pub fn new(config: &Config) -> io::Result<Self> {
        // A dealer has three sockets, the scheduler two dealers to a node, and closed sockets count for a while.
        let sockets = 8 * (config.num_workers + config.num_servers) as usize + 1024;
        Ok(Self {
            wire: config.zmq_wire,
            role: config.role,
            is_local: config.zmq_is_local,
            context: Mutex::new(Some(Context::new(sockets)?)),
            changes: Poller::new()?,
            control_messages: 0.into(),
            socket_file: Mutex::default(),
        })
    }

    fn socket(&self, kind: Kind) -> io::Result<Socket> {
        let context = self.context.lock().clone();
        Socket::new(&context.ok_or_else(|| io::Error::other("the node has left"))?, kind)
    }

    pub fn endpoint(&self, host: &str, port: u16) -> String {
        match host {
            _ if self.is_local => format!("ipc:///tmp/{port}"),
            _ if host.contains(':') => format!("tcp://[{host}]:{port}"),
            _ => format!("tcp://{host}:{port}"),
        }
    }

    /// Under `DMLC_LOCAL` too it keeps the TCP port, so that no other node takes the same name.
    pub fn listen(&self, listener: &Listener) -> io::Result<Socket> {
        let port = listener.port().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let mut router = self.socket(Kind::Router)?;
        router.bind(&format!("tcp://*:{port}"), Some(listener.as_fd().try_clone_to_owned()?))?;
        if let Some(path) = self.endpoint("", port).strip_prefix("ipc://") {
            router.bind(&format!("ipc://{path}"), None)?;
            *self.socket_file.lock() = Some(path.into());
        }
        Ok(router)
    }

    /// `changes` names the dealer by `token`.
    pub fn dial(self: &Arc<Self>, endpoint: &str, identity: &str, token: u64) -> io::Result<Dealer> {
        let mut socket = self.socket(Kind::Dealer)?;
        let monitor = socket.monitor()?;
        let mut dealer = Dealer {
            socket,
            monitor,
            is_up: false,
            has_been_up: false,
            linger: LINGER,
            sockets: self.clone(),
        };
        // Only a socket that has found nothing signals what comes next.
        dealer.monitor.has_input();
        self.changes.add(dealer.monitor.as_fd(), token)?;
        dealer.socket.set_identity(identity)?;
        dealer.socket.connect(endpoint)?;
        Ok(dealer)
    }

    pub fn control(&self, control: Control, extension: Option<Extension>) -> Header {
        // Under `PS_RESEND`, a stock node takes a number that comes twice for a repetition.
        let timestamp = (self.control_messages.fetch_add(1, Relaxed) % i32::MAX as u32) as i32;
        let (is_barrier, head) = (matches!(control, Control::Barrier { .. }), codec::empty(self.wire));
        // A stock scheduler takes a barrier message that is no request for its own release.
        let (app, request) = if is_barrier { (0, self.role != Role::Scheduler) } else { (head, false) };
        Header { head, app, timestamp, request, control: Some(control), extension, ..Header::default() }
    }

    /// A message that carries only an extension, and that a stock node ignores.
    pub fn extension_only(&self, extension: Extension) -> Header {
        self.control(Control::Heartbeat(Vec::new()), Some(extension))
    }

    /// Waits for the dealers that linger, if all sockets have been dropped.
    pub fn close(&self) {
        // Whoever listens at that name next removes it too.
        let _ = self.socket_file.lock().take().map(std::fs::remove_file);
        let context = self.context.lock().take();
        drop(context);
    }
}

/// Carries messages to one node, and keeps them while there is no connection.
pub(super) struct Dealer {
    pub socket: Socket,
    monitor: Socket,
    pub is_up: bool,
    has_been_up: bool,
    /// For how long it goes on sending once it is dropped, unless it has lost its connection by then.
    pub linger: Duration,
    sockets: Arc<Sockets>,
}

impl Dealer {
    /// Takes in the next event, and returns whether there was one.
    pub fn advance(&mut self) -> bool {
        let Some(is_up) = self.monitor.next_event() else { return false };
        (self.is_up, self.has_been_up) = (is_up, self.has_been_up || is_up);
        true
    }

    pub fn send(&mut self, header: &Header) {
        self.send_in(self.sockets.wire, header);
    }

    pub fn send_control(&mut self, control: Control) {
        self.send(&self.sockets.control(control, None));
    }

    /// Sends in another encoding than this node's.
    pub fn send_in(&mut self, wire: ZmqWire, header: &Header) {
        // The dealer is then down, which its owner learns and reports.
        let _ = Frame::copy_of(&codec::encode(wire, header, &[]))
            .and_then(|frame| self.socket.send(&mut [frame]));
    }
}

impl Drop for Dealer {
    fn drop(&mut self) {
        while self.advance() {}
        self.sockets.changes.remove(self.monitor.as_fd());
        self.socket.linger(if self.is_up || !self.has_been_up { self.linger } else { Duration::ZERO });
    }
}
