//! A node's place in the job, its backend, and its channel to the control thread.

use std::sync::Arc;

use super::losses::Losses;
use crate::backend::{Backend, check_size};
use crate::base::config::Role;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::diag::trace::{Contents, Step, Trace};
use crate::message::Payload;
use crate::transport::{Break, End};
use crate::wire::control::{Holder, Roster};
use crate::wire::frame::{KEYS, Meta};
use crate::wire::status::LinkInfo;

/// What the control thread must hear of.
pub(crate) enum Event {
    NeedsLink(NodeId),
    LinkBroke(Holder, Break),
    LinkEnded(Holder, End),
    NeedsGpuThread,
    /// `PS_DROP_MSG` holds a message back.
    HeldBack,
    /// What went wrong on this node.
    Fail(String),
}

/// What a node has once it knows its place in the job.
pub(crate) struct JobView<S> {
    pub me: NodeId,
    /// The roster at the node's start. In later ones, only the processes in the slots differ.
    pub roster: Arc<Roster>,
    pub latest_roster: Mutex<Arc<Roster>>,
    pub van: Arc<dyn Backend<S>>,
    pub max_message_bytes: u64,
    pub send_queue_bytes: u64,
    pub unclaimed_bytes: u64,
    pub losses: Option<Losses>,
    pub trace: Option<Arc<Trace>>,
    pub notify: Box<dyn Fn(Event) + Send + Sync>,
}

impl<S> JobView<S> {
    pub fn latest(&self) -> Arc<Roster> {
        self.latest_roster.lock().clone()
    }

    pub fn links(&self) -> Vec<LinkInfo> {
        self.van.links(&self.latest())
    }

    pub fn is_recovery(&self) -> bool {
        self.roster.holder(self.me).is_some_and(|own| own.incarnation > 1)
    }

    /// A node as messages name it.
    pub fn describe(&self, id: NodeId) -> String {
        self.latest().describe(id)
    }

    /// The peers to which the node has links from the start.
    pub fn partners(&self) -> Vec<NodeId> {
        let slots = match self.me.role() {
            Role::Worker => &self.roster.servers[..],
            Role::Server => &self.roster.workers[..],
            Role::Scheduler => &[],
        };
        slots.iter().map(|slot| slot.owner).collect()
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
        self.send_queue_bytes > 0 && self.van.queued_bytes() >= self.send_queue_bytes
    }

    pub fn check_size(&self, bytes: u64) -> Result<()> {
        check_size(bytes, self.max_message_bytes)
    }

    /// Whether this is the process that messages for its rank go to.
    pub fn is_current(&self, peer: Holder) -> bool {
        self.van.incarnation(peer.id) == peer.incarnation
    }
}
