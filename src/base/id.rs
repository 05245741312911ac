//! ps-lite's numbering of nodes and groups.

use std::fmt;
use std::ops::BitOr;

use borsh::{BorshDeserialize, BorshSerialize};

use super::config::Role;

const FIRST_RANKED_ID: u32 = 8;

/// A connection that the scheduler has accepted. Later ones have larger numbers, and a member keeps the id of the
/// connection on which it joined.
pub(crate) type ConnectionId = u64;
/// Stands for the member on the scheduler's own node, which needs no connection.
pub(crate) const LOCAL: ConnectionId = 0;

/// A node's id: 1 for the scheduler, `8 + 2 * rank` for a server and `9 + 2 * rank` for a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub struct NodeId(u32);

impl NodeId {
    /// The scheduler's id.
    pub const SCHEDULER: Self = Self(1);

    /// The id of the node with this role and rank.
    pub fn new(role: Role, rank: u32) -> Self {
        let server = rank.saturating_mul(2).saturating_add(FIRST_RANKED_ID);
        match role {
            Role::Scheduler => Self::SCHEDULER,
            Role::Server => Self(server),
            Role::Worker => Self(server | 1),
        }
    }

    /// The id with this number, unless the number cannot be a node's.
    pub fn from_number(number: i32) -> Option<Self> {
        u32::try_from(number).ok().filter(|&id| id == 1 || id >= FIRST_RANKED_ID).map(Self)
    }

    /// The number by which ps-lite programs know this node.
    pub fn number(self) -> i32 {
        self.0 as i32
    }

    /// The node's role.
    pub fn role(self) -> Role {
        match self.0 {
            ..FIRST_RANKED_ID => Role::Scheduler,
            id if id % 2 == 0 => Role::Server,
            _ => Role::Worker,
        }
    }

    /// The node's rank among those of its role.
    pub fn rank(self) -> u32 {
        self.0.saturating_sub(FIRST_RANKED_ID) / 2
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.role() {
            Role::Scheduler => f.write_str("scheduler"),
            role => write!(f, "{role} {}", self.rank()),
        }
    }
}

/// All the nodes of one or more roles. Combine groups with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub struct Group(u8);

impl Group {
    /// The scheduler alone.
    pub const SCHEDULER: Self = Self(1);
    /// Every server.
    pub const SERVERS: Self = Self(2);
    /// Every worker.
    pub const WORKERS: Self = Self(4);
    /// Every node.
    pub const ALL: Self = Self(7);

    /// The group for a sum of ps-lite's `kScheduler`, `kServerGroup` and `kWorkerGroup`.
    pub fn from_number(number: i32) -> Option<Self> {
        match number {
            1..=7 => Some(Self(number as u8)),
            _ => None,
        }
    }

    /// The sum by which ps-lite programs know this group.
    pub fn number(self) -> i32 {
        self.0.into()
    }

    /// Whether the nodes of this role belong to the group.
    pub fn contains(self, role: Role) -> bool {
        let bit = match role {
            Role::Scheduler => Self::SCHEDULER,
            Role::Server => Self::SERVERS,
            Role::Worker => Self::WORKERS,
        };
        self.0 & bit.0 != 0
    }
}

impl BitOr for Group {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            1 => "the scheduler",
            2 => "servers",
            3 => "servers and the scheduler",
            4 => "workers",
            5 => "workers and the scheduler",
            6 => "workers and servers",
            _ => "all nodes",
        })
    }
}

/// Whom a command is sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// One node.
    Node(NodeId),
    /// Every node of a group, the sender too if it belongs.
    Group(Group),
}

impl Target {
    /// The target for a node id or a group sum.
    pub fn from_number(number: i32) -> Option<Self> {
        Group::from_number(number).map(Self::Group).or(NodeId::from_number(number).map(Self::Node))
    }
}

impl From<NodeId> for Target {
    fn from(node: NodeId) -> Self {
        Self::Node(node)
    }
}

impl From<Group> for Target {
    fn from(group: Group) -> Self {
        Self::Group(group)
    }
}
