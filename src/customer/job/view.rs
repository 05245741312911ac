//! A node's place in the job, its backend, and its channel to the control thread.

use std::sync::Arc;

use super::losses::Losses;
use crate::backend::peers::PeerTable;
use crate::backend::{Backend, EventQueue, NodeContext, Placement, check_size};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::diag::trace::{Contents, Step, Trace};
use crate::message::Payload;
use crate::wire::control::Roster;
use crate::wire::frame::{KEYS, Meta};

/// What a node has once it knows its place in the job. It has its own copies of what every request reads, which spares
/// the hot path an indirection.
pub(crate) struct JobView<S> {
    pub me: NodeId,
    /// The roster at the node's start. In later ones, only the processes in the slots differ.
    pub roster: Arc<Roster>,
    pub placement: Arc<Placement>,
    pub peers: Arc<PeerTable>,
    pub backend: Arc<dyn Backend<S>>,
    pub max_message_bytes: u64,
    pub send_queue_bytes: u64,
    pub unclaimed_bytes: u64,
    pub losses: Option<Losses>,
    pub trace: Option<Arc<Trace>>,
    pub events: Arc<EventQueue>,
}

impl<S> JobView<S> {
    pub fn new(node: &NodeContext, placement: Arc<Placement>, backend: Arc<dyn Backend<S>>) -> Self {
        let config = &node.config;
        Self {
            me: placement.me.id,
            roster: placement.roster.clone(),
            placement,
            peers: node.peers.clone(),
            backend,
            max_message_bytes: config.max_message_bytes,
            send_queue_bytes: config.send_queue_bytes,
            unclaimed_bytes: config.unclaimed_bytes,
            losses: Losses::of(config),
            trace: node.trace.clone(),
            events: node.events.clone(),
        }
    }

    /// A node as messages name it.
    pub fn describe(&self, id: NodeId) -> String {
        self.placement.describe(id)
    }

    #[inline]
    pub fn note_queued(&self, peer: NodeId, meta: &Meta, payload: &Payload<'_>) {
        let Some(trace) = &self.trace else { return };
        let content = payload.content();
        let first_key = content.host[KEYS].first_chunk().map(|&key| u64::from_ne_bytes(key));
        if self.check_size(content.total() as u64).is_ok() {
            trace.note(Step::Queued(Contents { bytes: content.total(), first_key }), peer, meta);
        }
    }

    /// Whether the node's unsent messages keep `PS_SEND_QUEUE_BYTES` alive. A bound of 0 is none.
    #[inline]
    pub fn has_full_queues(&self) -> bool {
        self.send_queue_bytes > 0 && self.backend.queued_bytes() >= self.send_queue_bytes
    }

    pub fn check_size(&self, bytes: u64) -> Result<()> {
        check_size(bytes, self.max_message_bytes)
    }
}
