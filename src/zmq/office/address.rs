//! The one address at which a node is known. ps-lite's protocol has no room for others to fall back on.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Office;
use crate::backend::listen::{LOOPBACK_ADVICE, Listeners, isolation_warning};
use crate::base::error::Result;
use crate::base::sys::interfaces::source_towards;
use crate::postoffice::back_off;
use crate::van::connect::channel::{Channel, Patience};

const DIAL_LIMIT: Duration = Duration::from_secs(5);

/// What to try when the node at this endpoint cannot be reached.
pub(super) fn advice_for(endpoint: &str) -> String {
    let address = endpoint.strip_prefix("tcp://").and_then(|address| address.parse::<SocketAddr>().ok());
    if address.is_some_and(|address| address.ip().is_loopback()) {
        return format!("Check that it runs. {LOOPBACK_ADVICE}");
    }
    "Check that it runs, its DMLC_NODE_HOST or DMLC_INTERFACE, and firewalls".into()
}

impl Office {
    /// If the node listens on loopback only because it reaches the scheduler that way, waits for the scheduler, and
    /// listens on every address unless the job is confined. libzmq has not been given the listener yet.
    pub(super) fn settle_listener(self: &Arc<Self>) -> Result<()> {
        let (config, offer, began) = (&self.config, self.state.lock().way.listeners.offer, Instant::now());
        let is_over = || self.check().is_err();
        while let Some(root) = offer.unconfined_root(config).filter(|_| !config.zmq_is_local) {
            self.check()?;
            match Channel::dial(root, None, Patience { limit: Some(DIAL_LIMIT), is_cancelled: &is_over }) {
                // The scheduler has started since the last look.
                Ok(_) if offer.unconfined_root(config).is_none() => break,
                Ok(_) => {
                    let listeners = &mut self.state.lock().way.listeners;
                    listeners.sockets.clear();
                    *listeners = Listeners::widened(offer, config, &self.router.log)?;
                    break;
                }
                Err(cause) => self.act(|state| state.member.cannot_connect(&cause.to_string())),
            }
            back_off(began);
        }
        Ok(())
    }

    /// Where the scheduler, which is at `root`, and every peer are to dial this node.
    pub(super) fn own_address(&self, root: SocketAddr) -> io::Result<SocketAddr> {
        if let Some(warning) = isolation_warning(&self.config, self.fixed_address, root.ip()) {
            self.router.log.warn(warning);
        }
        let offer = self.state.lock().way.listeners.offer;
        let source =
            self.fixed_address.or_else(|| source_towards(root)).ok_or(io::ErrorKind::NetworkUnreachable)?;
        Ok(SocketAddr::new(offer.own_address(source), offer.port.ok_or(io::ErrorKind::AddrNotAvailable)?))
    }
}
