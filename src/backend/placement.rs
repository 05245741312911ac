//! A node's place in a job that has started.

use std::sync::Arc;

use crate::base::config::Role;
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::wire::control::{Holder, Roster};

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

    /// A node as messages name it.
    pub fn describe(&self, id: NodeId) -> String {
        self.latest().describe(id)
    }

    /// Whether this process has replaced another.
    pub fn is_recovery(&self) -> bool {
        self.me.incarnation > 1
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
