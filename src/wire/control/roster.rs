//! Who is in the job, and where.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use borsh::{BorshDeserialize, BorshSerialize};

use crate::base::config::Role;
use crate::base::error::{Error, Result};
use crate::base::id::{NodeId, Target};

/// Counts the processes that have held one rank, from 1 on.
pub(crate) type Incarnation = u32;

/// Where a node accepts data links.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct ListenAddresses {
    /// In the order in which to try them.
    pub addresses: Vec<SocketAddr>,
    /// Whether a setting allows no address but these.
    pub is_fixed: bool,
    pub same_host: Option<UnixAddress>,
}

/// An abstract Unix socket. Any process can list its name, but only the job knows the nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct UnixAddress {
    pub name: u64,
    pub nonce: u64,
}

/// What lets another process on the same host ask the kernel whether this one still runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Fingerprint {
    /// The first half of the kernel's boot id.
    pub boot: u64,
    /// The inode of its pid namespace.
    pub pid_namespace: u64,
    /// In clock ticks since the boot.
    pub started: u64,
    /// Names an abstract Unix socket that stays bound for as long as the node exists.
    pub socket: u64,
}

/// A process of the job, as it describes itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Process {
    pub host: String,
    pub pid: u32,
    pub worker_id: Option<String>,
    /// The address that it goes by, even if it takes no TCP links.
    pub address: Option<IpAddr>,
    pub listen: ListenAddresses,
    pub fingerprint: Option<Fingerprint>,
}

/// One process in one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub(crate) struct Holder {
    pub id: NodeId,
    pub incarnation: Incarnation,
}

/// One node id and who holds it.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Slot {
    /// A process with several customers holds several slots, and goes by the id of its first.
    pub owner: NodeId,
    pub incarnation: Incarnation,
    /// Whether the process has died, and a replacement is awaited.
    pub is_dead: bool,
    pub process: Process,
}

/// Who is in the job. Servers and workers are listed by rank.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Roster {
    pub job: u64,
    /// Whether dead nodes are replaced.
    pub recovers: bool,
    pub scheduler: Slot,
    pub servers: Vec<Slot>,
    pub workers: Vec<Slot>,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "host {}", self.host)?;
        if let Some(address) = self.address.filter(|&address| self.host.parse() != Ok(address)) {
            write!(f, " at {address}")?;
        }
        match (self.pid, self.listen.addresses.first()) {
            // All that ps-lite's protocol tells.
            (0, Some(address)) => write!(f, ", port {}", address.port()),
            _ => write!(f, ", pid {}", self.pid),
        }?;
        if let Some(id) = &self.worker_id {
            write!(f, ", DMLC_WORKER_ID={id}")?;
        }
        Ok(())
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

    /// How many slots one process has: one for each of its customers that counts as a node.
    pub fn slots_held_by(&self, owner: NodeId) -> usize {
        self.all_slots().filter(|slot| slot.owner == owner).count()
    }

    /// Changes every slot of one process.
    pub fn replace_slot(&mut self, new: &Slot) {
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
