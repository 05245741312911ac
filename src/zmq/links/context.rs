//! What all links of a node share.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use crate::backend::NodeContext;
use crate::base::config::{Role, ZmqWire};
use crate::base::sys::{Doorbell, Poller};
use crate::wire::control::Holder;
use crate::zmq::codec::{Extension, Header, Note};
use crate::zmq::dealer::Sockets;

pub(in crate::zmq) struct LinkContext {
    pub(super) node: Arc<NodeContext>,
    pub(super) sockets: Arc<Sockets>,
    /// This node's id, and its incarnation or 0 under a stock scheduler.
    own: OnceLock<Holder>,
    /// The dealers that the reader waits for.
    pub(super) inputs: Poller,
    /// Wakes the reader.
    pub(super) doorbell: Doorbell,
    /// Whether this node has said goodbye.
    pub(super) is_closing: AtomicBool,
}

impl LinkContext {
    pub(super) fn new(node: Arc<NodeContext>, sockets: Arc<Sockets>) -> io::Result<Self> {
        let (inputs, doorbell) = (Poller::new()?, Doorbell::new()?);
        Ok(Self { node, sockets, own: OnceLock::new(), inputs, doorbell, is_closing: false.into() })
    }

    pub fn set_own(&self, own: Holder) {
        self.own.get_or_init(|| own);
    }

    /// The identity of this node's dealers, once it has an id.
    pub(super) fn identity(&self) -> Option<String> {
        Some(format!("ps{}", self.own.get()?.id.number()))
    }

    /// Whether messages arrive on dealers too: a stock server of BytePS answers a worker on the connection that the
    /// request came by.
    pub(super) fn reads_dealers(&self) -> bool {
        self.sockets.wire != ZmqWire::Dmlc && self.node.config.role == Role::Worker
    }

    pub(super) fn extension(&self, to: Holder, note: Note) -> Extension {
        let from = self.own.get().map_or(0, |own| own.incarnation);
        Extension::Peer { from, to: if from == 0 { 0 } else { to.incarnation }, note }
    }

    /// The header of a message that carries only a note for a peer of this library.
    pub(super) fn note_header(&self, to: Holder, note: Note) -> Header {
        self.sockets.extension_only(self.extension(to, note))
    }
}
