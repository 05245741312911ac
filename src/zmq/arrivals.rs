//! The control messages that the reader passes to the control thread.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::codec::{Control, Entry, Header};
use crate::backend::NodeContext;
use crate::base::config::ZmqWire;
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::base::sys::Doorbell;
use crate::diag::log::Throttle;

pub(super) struct Arrival {
    /// The identity of the connection that it came by.
    pub identity: Vec<u8>,
    pub sender: Option<NodeId>,
    pub header: Header,
    /// Its encoding, which may be another than this node's.
    pub wire: ZmqWire,
}

impl Arrival {
    /// The node that asks to join, if that is what the message is.
    pub fn applicant(&self) -> Option<&Entry> {
        match &self.header.control {
            Some(Control::AddNode(entries)) if entries.len() == 1 => entries.first(),
            _ => None,
        }
    }
}

/// Its descriptor is readable while it has a message.
pub(super) struct Arrivals {
    node: Arc<NodeContext>,
    queue: Mutex<VecDeque<Arrival>>,
    doorbell: Doorbell,
    complaints: Mutex<Throttle>,
}

impl Arrivals {
    pub fn new(node: Arc<NodeContext>) -> io::Result<Self> {
        Ok(Self { node, queue: Mutex::default(), doorbell: Doorbell::new()?, complaints: Mutex::default() })
    }

    pub fn push(&self, arrival: Arrival) {
        self.queue.lock().push_back(arrival);
        self.doorbell.ring();
    }

    pub fn pop(&self) -> Option<Arrival> {
        let mut queue = self.queue.lock();
        if queue.is_empty() {
            self.doorbell.silence();
        }
        queue.pop_front()
    }

    /// Warns of a message that is dropped. `why` calls the message "it".
    pub fn complain(&self, sender: Option<NodeId>, why: impl Display) {
        let sender: &dyn Display = sender.as_ref().map_or(&"a node without a rank", |sender| sender);
        let (log, now) = (&self.node.log, self.node.now());
        self.complaints.lock().warn(log, now, format_args!("dropped a message from {sender}: {why}"));
    }
}

impl AsFd for Arrivals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}
