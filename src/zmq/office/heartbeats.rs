//! The line that carries heartbeats to a stock scheduler.
//!
//! A stock node ignores a new connection while it still has one with the same identity, and it never learns of a reset that
//! only the sender saw. So heartbeats have a line of their own, which is replaced under another identity when it breaks. The
//! line for barriers then idles through an outage, as that of a stock node does.

use std::sync::Arc;
use std::time::Duration;

use crate::base::id::NodeId;
use crate::zmq::codec::Control;
use crate::zmq::line::{Line, Switchboard};

/// The token of the line.
pub(super) const HEARTBEATS: u64 = u64::MAX - 1;
/// An identity has at most 255 bytes.
const MOST_ZEROS: usize = 200;

#[derive(Default)]
pub(super) struct HeartbeatLine {
    line: Option<Line>,
    dials: usize,
}

impl HeartbeatLine {
    /// A heartbeat that finds no line is lost, and the next one tries again.
    pub fn send(&mut self, board: &Arc<Switchboard>, endpoint: &str, me: NodeId, heartbeat: Control) {
        if self.line.is_none() {
            // Leading zeros make another identity, in which ps-lite reads the same id.
            let identity = format!("ps{}{}", "0".repeat(1 + self.dials % MOST_ZEROS), me.number());
            self.dials += 1;
            self.line = board.dial(endpoint, &identity, HEARTBEATS).ok();
        }
        if let Some(line) = &mut self.line {
            line.linger = Duration::ZERO;
            line.send(&board.control(heartbeat, None));
        }
    }

    /// Drops the line if its connection has ended.
    pub fn watch(&mut self) {
        while let Some(line) = &mut self.line
            && line.advance()
        {
            if !line.is_up {
                self.line = None;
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
        let (board, mut heartbeats) =
            (Arc::new(Switchboard::new(&config).unwrap()), HeartbeatLine::default());
        let (limit, mut frames) = (Some(Duration::from_secs(30)), Vec::new());
        for identity in ["ps09", "ps009"] {
            let listener = Listener::tcp(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
            let mut scheduler = board.listen(&listener).unwrap();
            let endpoint = board.endpoint("127.0.0.1", listener.port().unwrap());
            heartbeats.send(&board, &endpoint, NodeId::new(Role::Worker, 0), Control::Heartbeat(Vec::new()));
            assert!(wait_until(limit, || scheduler.receive(&mut frames)));
            assert_eq!(frames[0].bytes(), identity.as_bytes());
            drop(scheduler);
            assert!(wait_until(limit, || {
                heartbeats.watch();
                heartbeats.line.is_none()
            }));
        }
    }
}
