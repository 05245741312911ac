//! Control messages. The order of variants and fields is the format: changing it needs a new version.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::id::{Group, NodeId};

/// Where a node accepts data links.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Endpoints {
    /// In the order in which to try them.
    pub addresses: Vec<SocketAddr>,
    pub same_host: Option<LocalEndpoint>,
}

/// An abstract Unix socket. Any process can list its name, but only the job knows the nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct LocalEndpoint {
    pub name: u64,
    pub nonce: u64,
}

/// A process of the job, as it describes itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Process {
    pub host: String,
    pub pid: u32,
    pub worker_id: Option<String>,
    /// The one that it goes by, even if it takes no TCP links.
    pub address: Option<IpAddr>,
    pub endpoints: Endpoints,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Join {
    /// The id of rank 0 in the role that the process asks for.
    pub role: NodeId,
    pub rank: Option<u32>,
    pub workers: u32,
    pub servers: u32,
    pub group_size: u8,
    pub process: Process,
}

/// One node id and who holds it.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Seat {
    /// A process with several customers holds several seats, and goes by the id of its first.
    pub owner: NodeId,
    pub process: Process,
}

/// Who is in the job. Servers and workers are listed by rank.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Roster {
    pub job: u64,
    pub scheduler: Seat,
    pub servers: Vec<Seat>,
    pub workers: Vec<Seat>,
}

/// What a node is doing, by which the scheduler sees a job that can never move again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Activity {
    /// Changes whenever the node's links move bytes.
    pub movement: u64,
    pub awaits_reply: bool,
    pub runs_user_code: bool,
}

/// A word in a process's private memory. Whoever reads that value there is reading the right process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Witness {
    pub address: u64,
    pub value: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct LinkRequest {
    pub job: u64,
    pub from: NodeId,
    pub to: NodeId,
    /// On a Unix socket, the listener's.
    pub nonce: Option<u64>,
    /// On a Unix socket, unless the dialler wants no direct reads.
    pub witness: Option<Witness>,
}

/// The first message on any connection.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Greeting {
    Join(Join),
    Link(LinkRequest),
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum LinkAnswer {
    /// Encoded like [`ToMember::Refused`], so that one refusal suits either greeting.
    Refused {
        reason: String,
    },
    /// On a Unix socket, the segment's descriptor follows.
    Accepted {
        witness: Option<Witness>,
    },
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum ToScheduler {
    Heartbeat(Activity),
    /// Another customer of this process takes a seat.
    AddSeat,
    /// One of its further customers is done, and takes part in no more barriers.
    LeaveSeat,
    Barrier {
        ticket: u64,
        group: Group,
        is_final: bool,
    },
    /// Asks whom the barrier still waits for.
    Explain {
        ticket: u64,
        group: Group,
    },
    /// Asks `peer` to dial the sender.
    Introduce {
        peer: NodeId,
    },
    Goodbye,
    Failed {
        cause: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum ToMember {
    Refused {
        reason: String,
    },
    /// Like a refusal, except that the node should dial again.
    Retry {
        reason: String,
    },
    /// The job is incomplete. It answers a join, and each heartbeat until the roster.
    Waiting {
        heartbeat_ms: u32,
        lacking: String,
    },
    Roster {
        you: NodeId,
        heartbeat_ms: u32,
        roster: Arc<Roster>,
    },
    Heartbeat,
    Released {
        ticket: u64,
    },
    /// The barrier needs a node that has left.
    Broken {
        ticket: u64,
        reason: String,
    },
    Explanation {
        ticket: u64,
        waited_ms: u64,
        text: String,
    },
    Dial {
        peer: NodeId,
    },
    Left {
        peer: NodeId,
    },
    Warning {
        text: String,
    },
    Failed {
        cause: String,
    },
}
