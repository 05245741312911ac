//! Control messages. The order of variants and fields is the format: changing it needs a new version.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};

use super::status::{JobStatus, NodeReport};
use crate::base::config::{Nonce, Proof, Role};
use crate::base::id::{Group, NodeId};
use crate::transport::rdma::verbs::GidKind;

/// Counts the processes that have held one rank, from 1 on.
pub(crate) type Incarnation = u32;

/// Where a node accepts data links.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Endpoints {
    /// In the order in which to try them.
    pub addresses: Vec<SocketAddr>,
    /// Whether a setting allows no address but these.
    pub is_fixed: bool,
    pub same_host: Option<LocalEndpoint>,
}

/// An abstract Unix socket. Any process can list its name, but only the job knows the nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct LocalEndpoint {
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
    /// The one that it goes by, even if it takes no TCP links.
    pub address: Option<IpAddr>,
    pub endpoints: Endpoints,
    pub fingerprint: Option<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Join {
    /// A random number by which the process is known when it dials again.
    pub key: u64,
    pub role: Role,
    pub rank: Option<u32>,
    pub workers: u32,
    pub servers: u32,
    pub group_size: u8,
    pub process: Process,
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

/// What a node is doing, by which the scheduler sees a job that can never move again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Activity {
    /// Changes whenever the node's links move bytes.
    pub movement: u64,
    pub awaits_reply: bool,
    /// The first key of the request that has waited longest.
    pub awaited_key: Option<u64>,
    /// Whether any unanswered request is a command, which every node can be sent.
    pub awaits_command: bool,
    /// Whether a thread is in `Wait`, or a callback is pending.
    pub is_waiting: bool,
    pub runs_user_code: bool,
    /// Whether the node has ever sent a message to a peer.
    pub has_sent: bool,
    /// Whether the node has `PS_STALL_TIMEOUT=0`.
    pub stall_rule_is_off: bool,
    /// Only while the scheduler asks for it, and if the kernel tells.
    pub usage: Option<Usage>,
}

/// What the kernel shows of the program's own threads, in the process of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Usage {
    /// For how long they and their child processes have used neither CPU nor disk.
    pub idle_ms: u64,
    /// For how long all of them have slept in waits that only another thread of the process can end.
    pub asleep_ms: u64,
    /// Whether a peer's message could wake the program, and not only the end of this node's barrier.
    pub is_wakeable: bool,
}

/// A word in a process's private memory. Whoever reads that value there is reading the right process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Witness {
    pub address: u64,
    pub value: u64,
}

/// One process in one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub(crate) struct Holder {
    pub id: NodeId,
    pub incarnation: Incarnation,
}

/// One end of a queue pair, and what it can take.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct RailOffer {
    /// The device and the port.
    pub name: String,
    pub kind: GidKind,
    pub gid: Ipv6Addr,
    pub lid: u16,
    pub needs_header: bool,
    pub mtu: u32,
    pub queue_pair: u32,
    pub first_packet: u32,
    pub reads: u8,
    pub buffer_bytes: u32,
    pub max_message_bytes: u32,
    /// The address and key of bytes that the other end may read and write.
    pub probe: (u64, u32),
}

/// Asks for a link, or for a new connection under a TCP link that exists.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct LinkRequest {
    pub job: u64,
    pub from: Holder,
    pub to: Holder,
    /// Rises with each request of the dialler, so that one which was overtaken is known.
    pub connection: u64,
    /// The bytes of the link that the dialler has read.
    pub received: u64,
    /// On a Unix socket, the listener's.
    pub nonce: Option<u64>,
    /// On a Unix socket, unless the dialler wants no direct reads.
    pub witness: Option<Witness>,
    /// The dialler's queue pairs, or why it has none. `None` where RDMA is not in question.
    pub rails: Option<Result<Vec<RailOffer>, String>>,
    /// The flows of the link if it is to be TCP. This is the first, and the others are there before it is accepted.
    pub flows: u8,
}

impl LinkRequest {
    pub fn flow(&self, index: u8) -> FlowId {
        FlowId { job: self.job, from: self.from, connection: self.connection, index }
    }
}

/// One of the further flows of a [`LinkRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct FlowId {
    pub job: u64,
    pub from: Holder,
    pub connection: u64,
    pub index: u8,
}

/// All that a node with a token reads from a stranger. Encoded like the first variants of [`Greeting`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Credential {
    Knock(Nonce),
    Proof(Proof),
}

/// What a connection is for. Only credentials and echoes come before it.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Greeting {
    Knock(Nonce),
    Proof(Proof),
    /// Shows whether a message of this size gets there and back.
    Echo(Vec<u8>),
    Join(Join),
    /// From a member whose connection to the scheduler has broken.
    Rejoin {
        job: u64,
        key: u64,
    },
    Link(LinkRequest),
    Status,
    /// Follows [`Answer::Rails`]: which of those work, or why none does.
    Verdict(Result<Vec<bool>, String>),
    /// Asks to be kept for a link that is about to be made.
    Flow(FlowId),
}

/// What the dialled end of a connection says.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Answer {
    Refused {
        reason: String,
    },
    /// Like a refusal, except that the node should dial again.
    Retry {
        reason: String,
    },
    Challenge(Nonce),
    Proof(Proof),
    Echo(Vec<u8>),
    /// Grants a link. On a Unix socket, the segment's descriptor follows.
    Accepted {
        received: u64,
        witness: Option<Witness>,
    },
    Leaving,
    Status(Box<JobStatus>),
    ControlMessage(ControlMessage<ToMember>),
    /// Queue pairs that are connected to the offers with these indices, or why there are none.
    Rails(Result<Vec<(u8, RailOffer)>, String>),
    /// Answers [`Greeting::Flow`].
    Kept,
    /// No link by this connection, since the dialled node is itself dialling the sender.
    Crossed,
}

/// Encodes like [`Answer::Refused`], without a string of its own.
pub(crate) fn refusal(reason: &str) -> impl BorshSerialize {
    (0u8, reason)
}

/// A message between a member and the scheduler, which outlives the connection that it is first sent on.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct ControlMessage<T> {
    /// Rises from 1. A message that may be lost has 0.
    pub number: u64,
    /// The highest number that its sender has received.
    pub heard: u64,
    pub message: T,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum ToScheduler {
    Heartbeat(Activity),
    /// Says only what the control message around it says.
    Receipt,
    /// Answers a roll call.
    Present {
        call: u64,
    },
    /// Another customer of this process takes a slot, or shares the process's if the job is complete.
    AddSlot,
    /// One of its further customers is done, and takes part in no more barriers.
    LeaveSlot,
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
    /// Asks which workers wait for a reply about this key, and which do not.
    ExplainKey {
        key: u64,
    },
    AwaitsKey {
        key: u64,
        is_awaited: bool,
    },
    Report(Box<NodeReport>),
    /// Asks `peer` to dial the sender: for the first time, or because this connection has broken.
    Introduce {
        peer: NodeId,
        broken: Option<u64>,
    },
    /// The sender has no link to this peer. Unless the peer has died, the job fails for this cause.
    Accuse {
        peer: Holder,
        cause: String,
    },
    /// The sender's kernel shows that this peer's process has ended.
    Ended {
        peer: Holder,
    },
    Goodbye,
    /// The sender is of no more use. The job goes on if it may be replaced.
    Died {
        cause: String,
    },
    Failed {
        cause: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum ToMember {
    /// The node has no rank yet. It answers a join, and each heartbeat until the roster.
    Waiting {
        heartbeat_ms: u32,
        reason: String,
    },
    RollCall {
        call: u64,
    },
    Roster {
        you: NodeId,
        heartbeat_ms: u32,
        roster: Arc<Roster>,
    },
    Receipt,
    /// Answers a heartbeat in the running job.
    Heartbeat {
        /// Whether the next one is to have the node's [`Usage`].
        wants_usage: bool,
        /// A sentence that names the nodes which have missed their heartbeats.
        silence: Option<String>,
    },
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
    AskKey {
        key: u64,
    },
    KeyExplanation {
        key: u64,
        text: String,
    },
    AskReport,
    Dial {
        peer: NodeId,
        broken: Option<u64>,
    },
    Left {
        peer: NodeId,
    },
    /// A process has died, or has taken the place of one that is gone.
    Changed {
        slot: Box<Slot>,
        text: String,
    },
    Warning {
        text: String,
    },
    Failed {
        cause: String,
    },
}
