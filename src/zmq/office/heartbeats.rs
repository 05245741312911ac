//! The line that carries heartbeats to a stock scheduler.
//!
//! A stock node ignores a new connection while it still has one with the same identity, and it never learns of a reset that
//! only the sender saw. So heartbeats have a line of their own, which is replaced under another identity when it breaks. The
//! line for barriers then idles through an outage, as that of a stock node does.

use std::sync::Arc;
use std::time::Duration;

use crate::id::NodeId;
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
