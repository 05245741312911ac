//! The dealer that carries heartbeats to a stock scheduler.
//!
//! A stock node ignores a new connection while it still has one with the same identity, and it never learns of a reset that
//! only the sender saw. So heartbeats have a dealer of their own, which is replaced under another identity when it breaks. The
//! dealer for barriers then idles through an outage, as that of a stock node does.

use std::sync::Arc;
use std::time::Duration;

use super::codec::Control;
use super::dealer::{Dealer, Sockets};
use crate::base::id::NodeId;

/// The token of the dealer.
pub(super) const HEARTBEATS: u64 = u64::MAX - 1;
/// An identity has at most 255 bytes.
const MOST_ZEROS: usize = 200;

#[derive(Default)]
pub(super) struct HeartbeatDealer {
    dealer: Option<Dealer>,
    dials: usize,
}

impl HeartbeatDealer {
    /// A heartbeat that finds no dealer is lost, and the next one tries again.
    pub fn send(&mut self, sockets: &Arc<Sockets>, endpoint: &str, me: NodeId, heartbeat: Control) {
        if self.dealer.is_none() {
            // Leading zeros make another identity, in which ps-lite reads the same id.
            let identity = format!("ps{}{}", "0".repeat(1 + self.dials % MOST_ZEROS), me.number());
            self.dials += 1;
            self.dealer = sockets.dial(endpoint, &identity, HEARTBEATS).ok();
        }
        if let Some(dealer) = &mut self.dealer {
            dealer.linger = Duration::ZERO;
            dealer.send(&sockets.control(heartbeat, None));
        }
    }

    /// Drops the dealer if its connection has ended.
    pub fn watch(&mut self) {
        while let Some(dealer) = &mut self.dealer
            && dealer.advance()
        {
            if !dealer.is_up {
                self.dealer = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::backend::listen::Listener;
    use crate::base::config::{Config, Role};
    use crate::base::sync::wait_until;

    #[test]
    fn each_connection_has_a_new_identity_with_the_same_id() {
        let settings = "DMLC_ROLE=worker DMLC_NUM_WORKER=1 DMLC_NUM_SERVER=0 DMLC_PS_ROOT_URI=127.0.0.1 DMLC_PS_ROOT_PORT=9";
        let config = Config::from_pairs(settings.split(' ').filter_map(|pair| pair.split_once('='))).unwrap();
        let (sockets, mut heartbeats) =
            (Arc::new(Sockets::new(&config).unwrap()), HeartbeatDealer::default());
        let (limit, mut frames) = (Some(Duration::from_secs(30)), Vec::new());
        for identity in ["ps09", "ps009"] {
            let listener = Listener::tcp(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
            let mut scheduler = sockets.listen(&listener).unwrap();
            let endpoint = sockets.endpoint("127.0.0.1", listener.port().unwrap());
            heartbeats.send(
                &sockets,
                &endpoint,
                NodeId::new(Role::Worker, 0),
                Control::Heartbeat(Vec::new()),
            );
            assert!(wait_until(limit, || scheduler.receive(&mut frames)));
            assert_eq!(frames[0].bytes(), identity.as_bytes());
            drop(scheduler);
            assert!(wait_until(limit, || {
                heartbeats.watch();
                heartbeats.dealer.is_none()
            }));
        }
    }
}
