//! How a connection opens: what the dialler asks for, and what it is answered.

use std::net::Ipv6Addr;

use borsh::{BorshDeserialize, BorshSerialize};

use super::messages::{ControlMessage, ToMember};
use super::roster::{Holder, Process};
use crate::base::config::{Nonce, Proof, Role};

/// A process's request for a place in the job.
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

/// A word in a process's private memory. Whoever reads that value there is reading the right process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Witness {
    pub address: u64,
    pub value: u64,
}

/// The kind of network that an RDMA address belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum GidKind {
    InfiniBand,
    RoceV1,
    RoceV2,
}

impl std::fmt::Display for GidKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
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
    /// Turns the connection away, and the node should dial again.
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
    /// A `JobStatus` in Borsh.
    Status(Vec<u8>),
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
