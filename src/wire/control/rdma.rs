//! What the two ends of an RDMA link tell each other while it is set up.

use std::fmt;
use std::net::Ipv6Addr;

use borsh::{BorshDeserialize, BorshSerialize};

/// The kind of network that an RDMA address belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum GidKind {
    InfiniBand,
    RoceV1,
    RoceV2,
}

impl fmt::Display for GidKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

/// A port, and what it can take.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct PortOffer {
    /// The device and the port.
    pub name: String,
    pub kind: GidKind,
    pub gid: Ipv6Addr,
    pub lid: u16,
    pub subnet_manager: u16,
    /// The keys of the partitions that it may use. The highest bit says that it is a full member.
    pub partition_keys: Vec<u16>,
    pub needs_header: bool,
    pub mtu: u32,
    pub reads: u8,
    pub max_message_bytes: u32,
    pub mbps: u32,
    /// Its node would rather use the ports of a lower rank.
    pub rank: u8,
    /// How many queue pairs it takes to fill it, and how many a link may have on it.
    pub queue_pairs: u8,
    pub most_queue_pairs: u8,
}

impl fmt::Display for PortOffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            GidKind::InfiniBand => write!(f, "{} (InfiniBand, LID {})", self.name, self.lid),
            kind => write!(f, "{} ({kind}, {})", self.name, self.gid.to_canonical()),
        }
    }
}

/// One end of a queue pair.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct RailOffer {
    pub port: PortOffer,
    /// Its key, without the bit of membership.
    pub partition: u16,
    pub queue_pair: u32,
    pub first_packet: u32,
    /// The address and key of bytes that the other end may read and write.
    pub probe: (u64, u32),
}

/// The memory through which one end of a link copies.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct StagingOffer {
    /// So many sends may be on their way to it.
    pub credits: u32,
    pub buffer_bytes: u32,
    /// The blocks into which it copies values for the other end to read.
    pub blocks: u32,
    pub block_bytes: u32,
    pub first_block: u64,
    /// For each pair of ports.
    pub keys: Vec<u32>,
}

/// What the dialled end does next.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum RailStep {
    /// Tries these queue pairs, each with one on the dialler's port of this index.
    Try(Vec<(u8, RailOffer)>),
    /// Uses all that have worked.
    Use(StagingOffer),
    GiveUp(String),
}
