//! A node's place in a job that has started.

use std::sync::Arc;

use crate::base::config::Role;
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::wire::control::{Holder, Roster, SlotState};

pub(crate) struct Placement {
    pub me: Holder,
    /// The roster of the node's start. Later ones differ only in the processes that hold the slots.
    pub roster: Arc<Roster>,
    latest: Mutex<Arc<Roster>>,
}

impl Placement {
    pub fn new(me: Holder, roster: Arc<Roster>) -> Self {
        Self { me, latest: Mutex::new(roster.clone()), roster }
    }

    pub fn latest(&self) -> Arc<Roster> {
        self.latest.lock().clone()
    }

    pub fn set_latest(&self, roster: Arc<Roster>) {
        *self.latest.lock() = roster;
    }

    /// Notes a peer's leave. Returns the roster if that is news.
    pub fn note_left(&self, peer: NodeId) -> Option<Arc<Roster>> {
        let mut latest = self.latest.lock();
        latest.slot(peer).filter(|slot| slot.state < SlotState::Left)?;
        Arc::make_mut(&mut latest).note_left(peer);
        Some(latest.clone())
    }

    /// A node as messages name it.
    pub fn describe(&self, id: NodeId) -> String {
        self.latest().describe(id)
    }

    /// Whether this process has come to a job that was running.
    pub fn is_recovery(&self) -> bool {
        self.roster.policy.is_late(self.me)
    }

    /// The peers to which the node has links from the start.
    pub fn partners(&self) -> Vec<NodeId> {
        let slots = match self.me.id.role() {
            Role::Worker => &self.roster.servers[..],
            Role::Server => &self.roster.workers[..],
            Role::Scheduler => &[],
        };
        slots.iter().map(|slot| slot.owner).collect()
    }
}
