//! A node's links, one for each id.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::context::LinkContext;
use super::link::Link;
use crate::backend::{NodeContext, Placement};
use crate::base::id::NodeId;
use crate::base::sync::wait_until;
use crate::zmq::dealer::Sockets;

/// How long the news of a failure gets to go out. The job's requests end only once libzmq has let go of their memory.
pub(super) const PATIENCE_ON_FAILURE: Duration = Duration::from_millis(200);

pub(in crate::zmq) struct LinkTable {
    pub context: Arc<LinkContext>,
    /// By index. Not every index is an id's.
    links: Box<[Option<Link>]>,
    /// What the messages that libzmq has yet to write keep alive.
    pub queued_bytes: Arc<AtomicU64>,
    /// Set once the links know their peers. Until then the reader keeps their messages.
    placement: OnceLock<Arc<Placement>>,
    is_stopping: AtomicBool,
}

impl LinkTable {
    pub fn new(node: Arc<NodeContext>, sockets: Arc<Sockets>) -> io::Result<Self> {
        let ids = (0..node.peers.len() as i32).map(NodeId::from_number);
        let (context, queued_bytes) =
            (Arc::new(LinkContext::new(node, sockets)?), Arc::<AtomicU64>::default());
        let links = ids.map(|id| Some(Link::new(id?, context.clone(), queued_bytes.clone()))).collect();
        Ok(Self { context, links, queued_bytes, placement: OnceLock::new(), is_stopping: false.into() })
    }

    pub fn get(&self, id: NodeId) -> Option<&Link> {
        self.links.get(id.index())?.as_ref()
    }

    pub fn link(&self, id: NodeId) -> &Link {
        self.get(id).expect("the id is in the roster")
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link> {
        self.links.iter().flatten()
    }

    pub fn start_delivering(&self, placement: Arc<Placement>) {
        self.placement.get_or_init(|| placement);
        self.context.doorbell.ring();
    }

    pub(super) fn placement(&self) -> Option<&Placement> {
        self.placement.get().map(Arc::as_ref)
    }

    pub fn say_goodbye(&self, failure: Option<&str>) {
        if !self.context.is_closing.swap(true, SeqCst) {
            for link in self.iter().filter(|link| link.is_dialled()) {
                // Without the goodbye, the peer learns of the end from the closed connection.
                let _ = link.send_goodbye(failure);
            }
        }
        if failure.is_some() {
            // The process may end next, and libzmq writes in the background.
            wait_until(Some(PATIENCE_ON_FAILURE), || !self.iter().any(|link| link.status().is_connected));
        }
        for link in self.iter().filter(|link| failure.is_some() || !link.is_dialled()) {
            link.end(link.holder(), Some(Duration::ZERO));
        }
    }

    /// Ends the reader.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.context.doorbell.ring();
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }
}
