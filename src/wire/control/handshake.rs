//! How a connection opens: what the dialler asks for, and what it is answered.

use borsh::{BorshDeserialize, BorshSerialize};

use super::messages::{ControlMessage, ToMember};
use super::rdma::{PortOffer, RailOffer, RailStep, StagingOffer};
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

/// Asks for a link, or for a new connection under a link that exists.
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
    /// The dialler's RDMA ports, or why it has none. `None` where RDMA is not in question.
    pub ports: Option<Result<Vec<PortOffer>, String>>,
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
    /// Ends the talk about rails: the dialler's staging memory, or why the link is to be TCP.
    Verdict(Result<StagingOffer, String>),
    /// Asks to be kept for a link that is about to be made.
    Flow(FlowId),
    /// Answers [`RailStep::Try`]: the other end of each queue pair, or why there is none.
    Rails(Vec<Result<RailOffer, String>>),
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
    /// How each rail of the previous step has fared, and the next step.
    Rails {
        tried: Vec<Result<(), String>>,
        next: RailStep,
    },
    /// Answers [`Greeting::Flow`].
    Kept,
    /// No link by this connection, since the dialled node is itself dialling the sender.
    Crossed,
    /// Answers [`Greeting::Rejoin`]: this is a new scheduler, which needs the member's snapshot and a new session.
    Restarted,
}

/// Encodes like [`Answer::Refused`], without a string of its own.
pub(crate) fn refusal(reason: &str) -> impl BorshSerialize {
    (0u8, reason)
}
