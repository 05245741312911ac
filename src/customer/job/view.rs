//! A node's place in the job, its backend, and its channel to the control thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::losses::Losses;
use crate::backend::peers::PeerTable;
use crate::backend::{Backend, EventQueue, NodeContext, Placement, check_size};
use crate::base::config::Role;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::customer::request::owners::Owners;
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
    /// `None` in a job without servers.
    pub owners: Option<Owners>,
    pub backend: Arc<dyn Backend<S>>,
    pub max_message_bytes: u64,
    pub send_queue_bytes: u64,
    queued_bytes: Arc<AtomicU64>,
    pub unclaimed_bytes: u64,
    pub losses: Option<Losses>,
    pub trace: Option<Arc<Trace>>,
    pub events: Arc<EventQueue>,
    /// Whether nothing is on that must see each message: no trace, no injected loss, and no rank that changes hands.
    pub is_plain: bool,
}

impl<S> JobView<S> {
    pub fn new(node: &NodeContext, placement: Arc<Placement>, backend: Arc<dyn Backend<S>>) -> Self {
        let (config, losses) = (&node.config, Losses::of(&node.config));
        Self {
            is_plain: node.trace.is_none()
                && losses.is_none()
                && !placement.roster.policy.outlives(Role::Worker),
            me: placement.me.id,
            owners: Owners::new(placement.roster.servers.len() as u32),
            roster: placement.roster.clone(),
            placement,
            peers: node.peers.clone(),
            queued_bytes: backend.queued_bytes(),
            backend,
            max_message_bytes: config.max_message_bytes,
            send_queue_bytes: config.send_queue_bytes,
            unclaimed_bytes: config.unclaimed_bytes,
            losses,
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

    /// What all queued messages keep alive.
    #[inline]
    pub fn queued_bytes(&self) -> u64 {
        self.queued_bytes.load(Relaxed)
    }

    /// Whether the node's unsent messages keep `PS_SEND_QUEUE_BYTES` alive. A bound of 0 is none.
    #[inline]
    pub fn has_full_queues(&self) -> bool {
        self.send_queue_bytes > 0 && self.queued_bytes() >= self.send_queue_bytes
    }

    #[inline]
    pub fn check_size(&self, bytes: u64) -> Result<()> {
        check_size(bytes, self.max_message_bytes)
    }
}
