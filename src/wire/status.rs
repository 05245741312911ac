//! What a node, and a whole job, can say about itself. These types travel in control messages, so a new field or variant
//! needs a new version of the protocol.
//!
//! [`Statistics`] is also C's `pslite_statistics`, and its field names are those of the tool's JSON. A new counter takes the
//! place of the first reserved one.

mod metrics;

use std::fmt;
use std::net::SocketAddr;

use borsh::{BorshDeserialize, BorshSerialize};

pub use self::metrics::{GaugeReading, Histogram, NodeMetrics};
use crate::base::config::Role;
use crate::base::id::{Group, NodeId};

/// A node's counters. Totals run from its start, and bytes are those of keys, values, lengths and bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[cfg_attr(feature = "tool", derive(serde::Serialize))]
#[non_exhaustive]
#[repr(C)]
pub struct Statistics {
    /// Requests and replies given to links.
    pub messages_sent: u64,
    /// Requests and replies that have arrived whole.
    pub messages_received: u64,
    /// The bytes of the messages sent.
    pub bytes_sent: u64,
    /// The bytes of the messages received.
    pub bytes_received: u64,
    /// The memory that the node's pool holds, in use or not.
    pub pool_bytes: u64,
    /// How much of the pool is in use, by the library or in arrays that the program keeps.
    pub pool_used_bytes: u64,
    /// How often a pool, queue or table has grown. It stands still once the node is warm.
    pub growths: u64,
    /// This node's requests that have not finished.
    pub requests_pending: u64,
    /// Requests that have arrived and wait for a handler.
    pub requests_queued: u64,
    /// How often a link's TCP connection has broken and been made again.
    pub reconnections: u64,
    /// The memory that is registered with RDMA devices, counted once for each. Their queues take some more.
    pub registered_bytes: u64,
    /// How often memory has been registered besides the staging memory. It stands still once the node is warm.
    pub registrations: u64,
    /// The bytes that RDMA links have copied to or from staging memory, frames too. The others moved in place.
    pub rdma_staged_bytes: u64,
    /// The values that have left or reached this node's GPU memory by CUDA IPC.
    pub gpu_ipc_bytes: u64,
    /// The values that an RDMA adapter has read from or written to this node's GPU memory in place.
    pub gpu_rdma_bytes: u64,
    /// The values that have left or reached this node's GPU memory through host memory.
    pub gpu_staged_bytes: u64,
    /// The host memory that this process has pinned for staging GPU values.
    pub gpu_pinned_bytes: u64,
    /// The memory of this node's tensors that peers on its host can map.
    pub tensor_shared_bytes: u64,
    /// The values that peers on this host have been given to copy from this node's tensors.
    pub tensor_copied_bytes: u64,
    /// Room for the counters of later releases.
    #[borsh(skip)]
    #[cfg_attr(feature = "tool", serde(skip))]
    pub(crate) reserved: [u64; 13],
}

// Programs in C allocate the struct themselves.
static_assertions::const_assert_eq!(size_of::<Statistics>(), 256);

/// How values leave or reach GPU memory. It prints as "ipc", "rdma" or "staged".
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub enum GpuPath {
    /// The receiver's GPU copies the values from the sender's, by CUDA IPC.
    Ipc,
    /// An RDMA adapter reads or writes the values in place.
    Rdma,
    /// The values pass through host memory.
    Staged,
}

impl fmt::Display for GpuPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ipc => "ipc",
            Self::Rdma => "rdma",
            Self::Staged => "staged",
        })
    }
}

/// The values that have left or reached a node's GPU memory by one path, for one reason.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub struct GpuTraffic {
    /// The path.
    pub path: GpuPath,
    /// Why the values have taken this path, in words.
    pub reason: String,
    /// The bytes of the values.
    pub bytes: u64,
}

/// The transport that carries a link's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub enum Route {
    /// A TCP connection.
    Tcp {
        /// This node's end.
        local: SocketAddr,
        /// The peer's end.
        peer: SocketAddr,
    },
    /// Queue pairs, with the TCP connection that has set them up.
    Rdma {
        /// This node's end of that connection.
        local: SocketAddr,
        /// The peer's end.
        peer: SocketAddr,
    },
    /// Memory shared with a process on this host.
    Shm {
        /// Whether the peer reads large values straight from this process, and not through the ring.
        direct: bool,
    },
    /// ps-lite's own protocol over ZeroMQ.
    Zmq,
}

impl Route {
    /// The transport's name: "tcp", "rdma", "shm" or "zmq".
    pub fn transport(self) -> &'static str {
        match self {
            Self::Tcp { .. } => "tcp",
            Self::Rdma { .. } => "rdma",
            Self::Shm { .. } => "shm",
            Self::Zmq => "zmq",
        }
    }

    /// For shared memory, how large values go to the peer: "direct" or "ring".
    pub fn path(self) -> Option<&'static str> {
        match self {
            Self::Shm { direct: true } => Some("direct"),
            Self::Shm { direct: false } => Some("ring"),
            Self::Tcp { .. } | Self::Rdma { .. } | Self::Zmq => None,
        }
    }

    /// This node's end and the peer's, if the link has a TCP connection of its own.
    pub fn addresses(self) -> Option<(SocketAddr, SocketAddr)> {
        match self {
            Self::Tcp { local, peer } | Self::Rdma { local, peer } => Some((local, peer)),
            Self::Shm { .. } | Self::Zmq => None,
        }
    }
}

/// One data link.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub struct LinkInfo {
    /// The node at the other end.
    pub peer: NodeId,
    /// The peer's host name, as it reports it.
    pub peer_host: String,
    /// The peer's process id, as it reports it.
    pub peer_pid: u32,
    /// The transport.
    pub route: Route,
    /// How many TCP connections carry it side by side. 1 for any other transport.
    pub flows: u8,
    /// The network interface that has this end's address.
    pub interface: Option<String>,
    /// This end's RDMA ports, such as "mlx5_0:1".
    pub devices: Vec<String>,
    /// The interface's speed in Mbit/s, if its driver reports one.
    pub rated_mbps: Option<u32>,
    /// The bytes of keys, values, lengths and bodies sent over this link.
    pub bytes_sent: u64,
    /// The bytes of keys, values, lengths and bodies received over this link.
    pub bytes_received: u64,
    /// The requests and commands sent over this link. One for several servers counts on the link to each.
    pub requests_sent: u64,
    /// The requests and commands received over this link.
    pub requests_received: u64,
    /// Messages that wait to be sent or fetched.
    pub backlog: u64,
    /// How often its TCP connection has broken and been made again.
    pub reconnections: u64,
    /// Whether its connection has broken, and is being made again.
    pub is_broken: bool,
}

/// A request that waits for replies.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub struct PendingRequest {
    /// The id of the app that has made it.
    pub app: i32,
    /// The customer id of the app that has made it.
    pub customer: i32,
    /// The number by which its app can wait for it.
    pub timestamp: i32,
    /// The request in words, such as "the push of key 7".
    pub description: String,
    /// The first key of a push or pull.
    pub key: Option<u64>,
    /// How long it has waited, short by up to a second: no request looks at the clock when it is made.
    pub waited_ms: u64,
    /// The nodes that owe a reply.
    pub awaited: Vec<NodeId>,
}

/// What a node says about itself when its job is asked.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub struct NodeReport {
    /// The node's own clock, by which two reports give a rate.
    pub uptime_ms: u64,
    /// Its counters.
    pub statistics: Statistics,
    /// Up to 256 of its links, by peer. Those that are broken or have a backlog are left out last.
    pub links: Vec<LinkInfo>,
    /// How many links are left out of `links`.
    pub links_omitted: u32,
    /// Up to 8 of its pending requests, the oldest first.
    pub oldest_requests: Vec<PendingRequest>,
    /// Where its program keeps the library waiting, in words: a long handler, or one that is not set.
    pub program_waits: Vec<String>,
    /// The paths of its GPU memory.
    pub gpu_traffic: Vec<GpuTraffic>,
    /// The times of its requests and handlers, and its program's gauges.
    pub metrics: NodeMetrics,
    /// The keys of all requests that workers have sent it.
    pub keys_received: u64,
    /// Messages that wait to be sent or fetched, also on the links that are left out of `links`.
    pub backlog: u64,
    /// The resident memory of its whole process, if `/proc` tells.
    pub resident_bytes: Option<u64>,
    /// For how long nothing has moved on its links, short by up to a second.
    pub quiet_ms: u64,
    /// For how long its program has kept the library waiting, in the longest case. It is short by up to a second.
    pub program_wait_ms: u64,
}

/// Where a process stands in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub enum NodeState {
    /// It has joined a job that is incomplete.
    Joined,
    /// It waits for a place that another process holds.
    Spare,
    /// It is part of the running job.
    Running,
    /// It has left in order.
    Left,
    /// It has died.
    Dead,
}

/// One process of a job, as the scheduler sees it.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its role.
    pub role: Role,
    /// `None` until it has a rank.
    pub id: Option<NodeId>,
    /// Its host name, as it reports it.
    pub host: String,
    /// Its process id, as it reports it.
    pub pid: u32,
    /// Its `DMLC_WORKER_ID`.
    pub worker_id: Option<String>,
    /// 1, and one more for each process that has held this rank before it.
    pub incarnation: u32,
    /// Where it stands.
    pub state: NodeState,
    /// The time since the scheduler last heard from it.
    pub silence_ms: u64,
    /// `None` unless it is running and has answered within a second.
    pub report: Option<NodeReport>,
}

/// A barrier that some nodes are in.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub struct BarrierStatus {
    /// Whose barrier it is.
    pub group: Group,
    /// Whether it is that of `Finalize`.
    pub is_final: bool,
    /// `None` while only servers and the scheduler are in `Finalize`, which is where they serve the job.
    pub waited_ms: Option<u64>,
    /// The nodes that are in it.
    pub arrived: Vec<NodeId>,
    /// The nodes that it waits for.
    pub missing: Vec<NodeId>,
}

/// How far a job has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub enum JobPhase {
    /// It lacks nodes.
    Starting,
    /// It is complete.
    Running,
    /// Its final barrier has passed, or its scheduler is leaving.
    Ending,
    /// It has failed.
    Failed,
}
