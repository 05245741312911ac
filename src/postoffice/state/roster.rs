//! Questions about who is in the job.

use std::fmt;

use crate::base::config::Role;
use crate::base::error::{Error, Result};
use crate::base::id::{NodeId, Target};
use crate::wire::control::{Holder, Incarnation, Process, Roster, Slot};

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "host {}", self.host)?;
        if let Some(address) = self.address.filter(|&address| self.host.parse() != Ok(address)) {
            write!(f, " at {address}")?;
        }
        match (self.pid, self.endpoints.addresses.first()) {
            // All that ps-lite's protocol tells.
            (0, Some(address)) => write!(f, ", port {}", address.port()),
            _ => write!(f, ", pid {}", self.pid),
        }?;
        self.worker_id.iter().try_for_each(|id| write!(f, ", DMLC_WORKER_ID={id}"))
    }
}

impl Slot {
    /// The process to which messages for this slot go: the next one, if this one is dead.
    pub fn addressee(&self) -> Incarnation {
        self.incarnation.saturating_add(self.is_dead.into())
    }
}

impl Roster {
    pub fn all_slots(&self) -> impl Iterator<Item = &Slot> {
        self.workers.iter().chain(&self.servers).chain([&self.scheduler])
    }

    /// Changes every slot of one process.
    pub fn reseat(&mut self, new: &Slot) {
        let slots = self.workers.iter_mut().chain(&mut self.servers);
        slots.filter(|slot| slot.owner == new.owner).for_each(|slot| slot.clone_from(new));
    }

    /// The process that holds `id`, unless it is dead.
    pub fn holder(&self, id: NodeId) -> Option<Holder> {
        let slot = self.slot(id).filter(|slot| !slot.is_dead)?;
        Some(Holder { id: slot.owner, incarnation: slot.incarnation })
    }

    pub fn slots(&self, role: Role) -> &[Slot] {
        match role {
            Role::Scheduler => std::slice::from_ref(&self.scheduler),
            Role::Server => &self.servers,
            Role::Worker => &self.workers,
        }
    }

    pub fn slot(&self, id: NodeId) -> Option<&Slot> {
        self.slots(id.role()).get(id.rank() as usize).filter(|_| id == NodeId::new(id.role(), id.rank()))
    }

    /// The id by which the process that holds `id` goes.
    pub fn owner_of(&self, id: NodeId) -> Result<NodeId> {
        self.slot(id).map(|slot| slot.owner).ok_or_else(|| {
            let (number, workers, servers) = (id.number(), self.workers.len(), self.servers.len());
            Error::misuse(format_args!(
                "there is no node {number} in a job of {workers} workers and {servers} servers"
            ))
        })
    }

    pub fn host_and_pid(&self, id: NodeId) -> (String, u32) {
        self.slot(id).map(|slot| (slot.process.host.clone(), slot.process.pid)).unwrap_or_default()
    }

    /// A node as messages name it.
    pub fn describe(&self, id: NodeId) -> String {
        self.slot(id).map_or_else(|| id.to_string(), |slot| format!("{id} ({})", slot.process))
    }

    /// The ids that a target stands for, in ps-lite's order: workers, servers, the scheduler.
    pub fn ids(&self, target: Target) -> Result<Vec<NodeId>> {
        let group = match target {
            Target::Node(id) => return self.owner_of(id).map(|_| vec![id]),
            Target::Group(group) => group,
        };
        let roles =
            [Role::Worker, Role::Server, Role::Scheduler].into_iter().filter(|&role| group.contains(role));
        Ok(roles
            .flat_map(|role| (0..self.slots(role).len() as u32).map(move |rank| NodeId::new(role, rank)))
            .collect())
    }
}
