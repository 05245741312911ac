//! Who is in the job, and where.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::base::config::{Config, Role, TransportChoice};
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

/// What has become of the process in a slot. For one incarnation, only the first two can follow a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub(crate) enum SlotState {
    Held,
    /// It is overdue, and may be replaced. Until then its links stay, since it may only be paused.
    Silent,
    /// A replacement is awaited.
    Dead,
    Left,
    /// In an elastic job: the worker has been written off, or with incarnation 0 there never was one.
    Vacant,
}

/// One node id and who holds it.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Slot {
    /// A process with several customers holds several slots, and goes by the id of its first.
    pub owner: NodeId,
    pub incarnation: Incarnation,
    pub state: SlotState,
    pub process: Process,
}

/// Which losses a job outlives, by its scheduler's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Policy {
    /// Whether dead workers and servers are replaced.
    pub recovers: bool,
    /// Whether workers come and go.
    pub is_elastic: bool,
    /// The ranks below this have had a worker from the start.
    pub first_workers: u32,
    /// Whether a lost scheduler is waited for, and for how many milliseconds if there is a limit.
    scheduler_wait: Option<Option<u64>>,
}

impl Policy {
    pub fn of(config: &Config) -> Self {
        let awaits_scheduler = config.has_recovery_timeout && config.transport != TransportChoice::Zmq;
        let limit = config.recovery_timeout.map(|limit| limit.as_millis() as u64);
        Self {
            recovers: config.recovers,
            is_elastic: config.max_workers.is_some(),
            first_workers: config.num_workers,
            scheduler_wait: awaits_scheduler.then_some(limit),
        }
    }

    /// The settings by which a member asks for more than this. Over ZeroMQ each node goes by its own.
    pub fn ignored_settings(self, config: &Config) -> impl Iterator<Item = &'static str> + use<> {
        let own = Self::of(config);
        [
            (own.scheduler_wait.is_some() && !self.recovers).then_some("PS_RECOVERY_TIMEOUT"),
            (own.is_elastic && !self.is_elastic).then_some("PS_MAX_WORKERS"),
        ]
        .into_iter()
        .flatten()
    }

    /// Whether the job goes on when a node of this role dies.
    pub fn outlives(self, role: Role) -> bool {
        match role {
            Role::Scheduler => self.scheduler_wait.is_some(),
            Role::Server => self.recovers,
            Role::Worker => self.recovers || self.is_elastic,
        }
    }

    /// Whether a node of this role that dies is written off, and not waited for.
    pub fn writes_off(self, role: Role) -> bool {
        self.is_elastic && role == Role::Worker
    }

    /// For how long a lost scheduler is waited for. `None` is no limit.
    pub fn scheduler_wait(self) -> Option<Duration> {
        self.scheduler_wait.flatten().map(Duration::from_millis)
    }

    /// Whether this process has come to the job after its start.
    pub fn is_late(self, Holder { id, incarnation }: Holder) -> bool {
        incarnation > 1 || id.role() == Role::Worker && id.rank() >= self.first_workers
    }
}

/// Who is in the job. Servers and workers are listed by rank. An elastic job has a slot for each worker that it may get.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Roster {
    pub job: u64,
    pub policy: Policy,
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
    /// That of a rank's first process.
    pub fn first(owner: NodeId, process: Process) -> Self {
        Self { owner, incarnation: 1, state: SlotState::Held, process }
    }

    pub fn holder(&self) -> Holder {
        Holder { id: self.owner, incarnation: self.incarnation }
    }

    /// Whether its process is in the job, as far as is known.
    pub fn is_held(&self) -> bool {
        self.state <= SlotState::Silent
    }

    pub fn is_written_off(&self) -> bool {
        self.state == SlotState::Vacant && self.incarnation > 0
    }

    /// Whether it tells of a later time than the other. Silence comes and goes, and does not count.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        let age = |slot: &Self| (slot.incarnation, slot.state.max(SlotState::Silent));
        age(self) > age(other)
    }

    /// The process to which messages for this slot go: the next one, if this one is dead.
    pub fn addressee(&self) -> Incarnation {
        self.incarnation.saturating_add((self.state == SlotState::Dead).into())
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

    pub fn all_slots_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.workers.iter_mut().chain(&mut self.servers).chain([&mut self.scheduler])
    }

    /// Changes every slot of one process.
    pub fn replace_slot(&mut self, new: &Slot) {
        self.all_slots_mut().filter(|slot| slot.owner == new.owner).for_each(|slot| slot.clone_from(new));
    }

    /// Notes that a process has left, unless it has been written off.
    pub fn note_left(&mut self, leaver: NodeId) {
        let slots = self.all_slots_mut().filter(|slot| slot.owner == leaver);
        slots.for_each(|slot| slot.state = slot.state.max(SlotState::Left));
    }

    /// The process that holds `id`, unless it is dead.
    pub fn holder(&self, id: NodeId) -> Option<Holder> {
        self.slot(id)
            .filter(|slot| !matches!(slot.state, SlotState::Dead | SlotState::Vacant))
            .map(Slot::holder)
    }

    /// Whether the job has the ranks that these settings state, whatever more it has for an elastic job.
    pub fn fits(&self, config: &Config) -> bool {
        let (workers, first) = (self.workers.len(), config.num_workers as usize);
        self.policy.first_workers == config.num_workers
            && (workers == first || self.policy.is_elastic && workers > first)
            && self.servers.len() == config.num_servers as usize
            && self.all_slots().all(|slot| self.slot(slot.owner).is_some())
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
        let slot = self.slot(id).filter(|slot| slot.incarnation > 0);
        slot.map_or_else(|| id.to_string(), |slot| format!("{id} ({})", slot.process))
    }

    /// The ids that a target stands for, in ps-lite's order: workers, servers, the scheduler. Of an elastic job's workers,
    /// a group has the current ones.
    pub fn ids(&self, target: Target) -> Result<Vec<NodeId>> {
        let group = match target {
            Target::Node(id) => return self.owner_of(id).map(|_| vec![id]),
            Target::Group(group) => group,
        };
        let roles =
            [Role::Worker, Role::Server, Role::Scheduler].into_iter().filter(|&role| group.contains(role));
        let ranks_of = |role| {
            let ranked = self.slots(role).iter().zip(0..);
            let current = ranked.filter(move |(slot, _)| slot.is_held() || !self.policy.writes_off(role));
            current.map(move |(_, rank)| NodeId::new(role, rank))
        };
        Ok(roles.flat_map(ranks_of).collect())
    }
}
