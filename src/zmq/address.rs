//! The one address at which a node is known. ps-lite's protocol has no room for others to fall back on.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::codec;
use super::dealer::Sockets;
use super::socket::Socket;
use crate::backend::dial::{WaitLimit, back_off, dial_tcp};
use crate::backend::listen::{LOOPBACK_ADVICE, Listeners, isolation_warning};
use crate::backend::{Event, NodeContext, UplinkEvent};
use crate::base::config::Role;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sync::Mutex;
use crate::base::sys::interfaces::source_towards;

const DIAL_LIMIT: Duration = Duration::from_secs(5);

/// What to try when the node at this endpoint cannot be reached.
pub(super) fn advice_for(endpoint: &str) -> String {
    let address = endpoint.strip_prefix("tcp://").and_then(|address| address.parse::<SocketAddr>().ok());
    if address.is_some_and(|address| address.ip().is_loopback()) {
        return format!("Check that it runs. {LOOPBACK_ADVICE}");
    }
    "Check that it runs, its DMLC_NODE_HOST or DMLC_INTERFACE, and firewalls".into()
}

/// The node's listening socket, of which libzmq gets a copy.
pub(super) struct OwnPort {
    node: Arc<NodeContext>,
    /// Has no socket once the node has left.
    listeners: Mutex<Listeners>,
}

impl OwnPort {
    pub fn open(node: Arc<NodeContext>) -> Result<Self> {
        let config = &node.config;
        let (wire, most) = (config.zmq_wire, codec::host_bytes(config.zmq_wire));
        let listeners = match config.role {
            Role::Scheduler if config.root_host.len() > most => {
                let problem = format!(
                    "PS_ZMQ_WIRE={wire} has room for {most} bytes of DMLC_PS_ROOT_URI. Give the address"
                );
                return Err(Error::new(ErrorKind::Config, problem));
            }
            Role::Scheduler => Listeners::for_scheduler(config)?,
            _ => Listeners::open(config, node.fixed_address, &node.log)?,
        };
        Ok(Self { node, listeners: Mutex::new(listeners) })
    }

    /// If the node listens on loopback only because it reaches the scheduler that way, waits for the scheduler, and
    /// listens on every address unless the job is confined. It must come before `bind`.
    pub fn settle(&self) -> Result<()> {
        let (node, binding, began) = (&self.node, self.listeners.lock().binding, Instant::now());
        let wait = WaitLimit { limit: Some(DIAL_LIMIT), is_cancelled: &|| node.is_over() };
        while !node.config.zmq_is_local
            && !node.is_over()
            && let Some(root) = binding.unconfined_root(&node.config)
        {
            match dial_tcp(root, None, wait) {
                // The scheduler has started since the last look.
                Ok(_) if binding.unconfined_root(&node.config).is_none() => break,
                Ok(_) => {
                    let mut listeners = self.listeners.lock();
                    listeners.sockets.clear();
                    *listeners = Listeners::widened(binding, &node.config, &node.log)?;
                    break;
                }
                Err(cause) => node.events.push(Event::Uplink(UplinkEvent::Unreached(cause.to_string()))),
            }
            back_off(began);
        }
        Ok(())
    }

    /// The socket on which all messages arrive. `None` if the job is over, or another thread has made the node leave.
    pub fn bind(&self, sockets: &Sockets) -> io::Result<Option<Socket>> {
        match self.listeners.lock().sockets.first() {
            Some(listener) if !self.node.is_over() => sockets.listen(listener).map(Some),
            _ => Ok(None),
        }
    }

    /// Where the scheduler, which is at `root`, and every peer are to dial this node.
    pub fn address(&self, root: SocketAddr) -> io::Result<SocketAddr> {
        let (node, binding) = (&self.node, self.listeners.lock().binding);
        if let Some(warning) = isolation_warning(&node.config, node.fixed_address, root.ip()) {
            node.log.warn(warning);
        }
        let source =
            node.fixed_address.or_else(|| source_towards(root)).ok_or(io::ErrorKind::NetworkUnreachable)?;
        Ok(SocketAddr::new(binding.own_address(source), binding.port.ok_or(io::ErrorKind::AddrNotAvailable)?))
    }

    pub fn close(&self) {
        *self.listeners.lock() = Listeners::default();
    }
}
