//! The settings whose value is one of a few words.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};

/// The part that a node plays in a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub enum Role {
    /// Owns a range of keys and answers requests for them.
    Server,
    /// Pushes and pulls values.
    Worker,
    /// Introduces the other nodes to each other and runs barriers.
    Scheduler,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Role::Server => "server",
            Role::Worker => "worker",
            Role::Scheduler => "scheduler",
        })
    }
}

/// What carries data between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransportChoice {
    /// For each peer, the first that works of shared memory, RDMA and TCP.
    Auto,
    /// Shared memory for every peer.
    Shm,
    /// RDMA for every peer.
    Rdma,
    /// TCP for every peer.
    Tcp,
    /// ps-lite's own protocol over ZeroMQ, for a job that has stock nodes.
    Zmq,
}

impl TransportChoice {
    /// Whether a worker or server listens for TCP. A link over RDMA is set up by way of TCP too.
    pub fn needs_tcp_port(self) -> bool {
        match self {
            Self::Auto | Self::Rdma | Self::Tcp | Self::Zmq => true,
            Self::Shm => false,
        }
    }
}

/// How large values travel between two nodes on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ShmCopy {
    /// `Direct` where the system allows it and it is faster, else `Ring`.
    Auto,
    /// One copy: the receiver reads the sender's memory.
    Direct,
    /// Two copies, through a shared segment.
    Ring,
}

/// How log lines are spelt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum LogFormat {
    #[default]
    Text,
    /// One object a line.
    Json,
}

/// How ps-lite's own protocol encodes the header of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ZmqWire {
    Dmlc,
    Byteps,
    BytepsMaster,
}

impl ZmqWire {
    pub const ALL: [Self; 3] = [Self::Dmlc, Self::Byteps, Self::BytepsMaster];
}

/// Prints the value of `PS_ZMQ_WIRE` that chooses it.
impl fmt::Display for ZmqWire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dmlc => "dmlc",
            Self::Byteps => "byteps",
            Self::BytepsMaster => "byteps-master",
        })
    }
}
