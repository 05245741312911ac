//! Every setting, with its default and the words that messages use for it.

/// One environment variable.
pub(crate) struct Setting {
    pub name: &'static str,
    pub default: Fallback,
    pub allowed: &'static str,
    pub meaning: &'static str,
}

/// What holds when a variable is unset.
pub(crate) enum Fallback {
    Required,
    Unset,
    /// Parsed like a user's value, so the documented default is the one in force.
    Value(&'static str),
}

use Fallback::{Required, Unset, Value};

/// The most workers, and the most servers, in one job.
pub(crate) const MAX_NODES: u32 = 1_000_000;

const BOOLEAN: &str = "0, 1, false, true, off, on, no or yes";
const BYTES: &str = "a size above 0, in bytes or as in 64M or 1.5GiB";
const BYTES_OR_NONE: &str = "a size in bytes, or as in 64M or 1.5GiB";
const DEPTH: &str = "a whole number above 0";
const HOST: &str = "a host name, or an IPv4 or IPv6 address, without a port";
const NODE_PORT: &str = "1 to 65535, or 0 for any free port";
const SECONDS: &str = "seconds up to 1e9, a time such as 500ms or 5m, or 0 for never";

macro_rules! settings {
    ($($name:ident: $default:expr, $allowed:expr, $meaning:expr;)*) => {
        $(pub(crate) const $name: &Setting =
            &Setting { name: stringify!($name), default: $default, allowed: $allowed, meaning: $meaning };)*

        #[cfg(any(test, fuzzing, feature = "tool"))]
        pub(crate) const ALL: &[&Setting] = &[$($name),*];
    };
}

settings! {
    DMLC_ROLE: Required, "worker, server or scheduler", "this node's role";
    DMLC_NUM_WORKER: Required, "1 to 1000000", "the number of workers";
    DMLC_NUM_SERVER: Required, "0 to 1000000", "the number of servers";
    DMLC_PS_ROOT_URI: Required, HOST, "the scheduler's host";
    DMLC_PS_ROOT_PORT: Required, "1 to 65535", "the scheduler's port";
    DMLC_USE_KUBERNETES: Value("0"), BOOLEAN, "whether the scheduler always listens on every address";

    DMLC_NODE_HOST: Unset, HOST, "the address of this node's data links";
    DMLC_INTERFACE: Unset, "the name of one network interface", "the interface of this node's data links";
    DMLC_PORT: Unset, NODE_PORT, "the port that this node listens on";
    PORT: Unset, NODE_PORT, "the port that this node listens on";
    PS_PORT_RANGE: Unset, "the first and the last port, as in 20000-20100", "the ports that nodes may listen on";

    DMLC_RANK: Unset, "0 to one less than the number of nodes of this role, or -1 for any",
        "the rank that this node asks for";
    DMLC_WORKER_ID: Unset, "any text", "the launcher's name for this worker";
    BYTEPS_ORDERED_HOSTS: Unset, "distinct hosts separated by commas, each with an optional :port",
        "the hosts in the order of their ranks";
    BYTEPS_ENABLE_MIXED_MODE: Value("0"), BOOLEAN, "lowest ranks for servers on hosts without a worker";

    PS_TRANSPORT: Value("auto"), "auto, shm, rdma, tcp or zmq", "what carries data";
    PS_ZMQ_WIRE: Value("dmlc"), "dmlc, byteps or byteps-master", "the encoding of the stock nodes";
    PS_SHM_COPY: Value("auto"), "auto, direct or ring", "how large values travel within a host";
    PS_MAX_MESSAGE_BYTES: Value("64 GiB"), BYTES, "the size of the largest message";
    PS_SHM_POOL_BYTES: Value("16 GiB"), BYTES_OR_NONE, "how much of the tensors may be shared within a host";
    PS_SEND_QUEUE_BYTES: Value("128 MiB"), BYTES_OR_NONE, "the memory that unsent messages may keep alive";
    PS_UNCLAIMED_BYTES: Value("128 MiB"), BYTES_OR_NONE, "the requests kept for apps that cannot take them yet";
    PS_TCP_FLOWS: Value("auto"), "auto, or 1 to 16", "the connections of each TCP link";
    PS_IO_THREADS: Value("auto"), "auto, or 1 to 64", "the threads that move data";
    PS_HUGE_PAGES: Value("1"), BOOLEAN, "whether memory that large values keep passing through moves to huge pages";

    PS_RDMA_DEVICE: Unset, "devices separated by commas, each with an optional :port, as in mlx5_0,mlx5_1:1",
        "the RDMA devices to use";
    PS_RDMA_GID_INDEX: Unset, "0 to 255", "the address of each RDMA port";
    PS_RDMA_PKEY: Unset, "0x1 to 0xffff, except 0x8000", "the InfiniBand partition";
    PS_RDMA_MTU: Unset, "256, 512, 1024, 2048 or 4096", "the largest RDMA packet";
    PS_RDMA_TRAFFIC_CLASS: Value("0"), "0 to 255", "the traffic class of RDMA packets";
    PS_RDMA_SERVICE_LEVEL: Value("0"), "0 to 15", "the service level of RDMA packets";
    PS_RDMA_POOL_BYTES: Value("1 GiB"), BYTES_OR_NONE, "how much of the pool may be registered";
    PS_RDMA_CACHE_BYTES: Value("16 GiB"), BYTES_OR_NONE, "how much memory may be registered for being used repeatedly";
    PS_RDMA_ON_DEMAND: Value("1"), BOOLEAN, "whether adapters may use on-demand paging";
    PS_STABLE_BUFFERS: Value("0"), BOOLEAN, "whether the program never unmaps what it has sent or pulled into";
    BYTEPS_RDMA_RX_DEPTH: Value("2048"), DEPTH, "the receive buffers of a node's RDMA links";
    BYTEPS_RDMA_START_DEPTH: Value("128"), DEPTH, "the transfers under way on each RDMA connection";

    PS_GPU_IPC: Value("1"), BOOLEAN, "whether GPUs of one host may copy between processes";
    PS_GPU_RDMA: Value("1"), BOOLEAN, "whether RDMA may use GPU memory in place";
    PS_GPU_POOL_BYTES: Value("64 MiB"), BYTES_OR_NONE, "the pinned memory through which GPU values are staged";
    PS_GPU_BUFFER_BYTES: Value("128 MiB"), BYTES_OR_NONE, "the memory of each GPU through which unpinned values pass";

    DMLC_ENABLE_RDMA: Unset, "a boolean, zmq, ibverbs, ucx, multivan or fabric", "whether RDMA is obligatory";
    DMLC_ENABLE_UCX: Value("0"), BOOLEAN, "whether RDMA is obligatory";
    DMLC_PS_VAN_TYPE: Unset, "zmq, p3 or ibverbs", "ps-lite's transport";
    BYTEPS_ENABLE_IPC: Value("1"), BOOLEAN, "whether shared memory may be used";
    DMLC_LOCAL: Value("0"), BOOLEAN, "whether all data stays on this host";

    PS_START_TIMEOUT: Value("1800"), SECONDS, "the time until an incomplete job gives up";
    PS_PEER_TIMEOUT: Value("60"), SECONDS, "the silence after which a peer counts as dead";
    PS_RECONNECT_TIMEOUT: Value("10"), SECONDS, "how long a lost connection to the scheduler is tried again";
    PS_STALL_WARNING: Value("60"), SECONDS, "the time until a stall is reported";
    PS_STALL_TIMEOUT: Unset, SECONDS, "the time until a stall fails the job";
    PS_VERBOSE: Value("0"), "0 to 255", "how much is logged";
    PS_LOG_FORMAT: Value("text"), "text or json", "how log lines are spelt";
    PS_TRACE: Unset, "the name of a file", "where to write a timeline of requests";

    DMLC_GROUP_SIZE: Value("1"), "1 to 255", "the number of instances in each node";
    PS_JOB_TOKEN: Unset, "any text", "a secret that every node must know";
    PS_RECOVERY_TIMEOUT: Unset, "seconds up to 1e9, a time such as 5m, 0 to wait for ever, or off",
        "the wait for a dead node's replacement";
    PS_MAX_WORKERS: Unset, "DMLC_NUM_WORKER to 1000000", "the most workers of a job that they may join and leave";
    PS_MIN_WORKERS: Unset, "1 to DMLC_NUM_WORKER", "the fewest workers with which such a job goes on";
    PS_HEARTBEAT_TIMEOUT: Value("0"), SECONDS, "the silence after which a node may be replaced";
    PS_DROP_MSG: Value("0"), "0 to 100", "the percentage of messages to drop on purpose";
    PS_RESEND: Value("0"), BOOLEAN, "whether a dropped message comes again";
    PS_RESEND_TIMEOUT: Value("1000"), "milliseconds, or a time such as 2s", "the time until a dropped message comes again";
}

/// The tuning knobs that are accepted and never read.
#[cfg(any(test, feature = "tool"))]
pub(crate) const WITHOUT_EFFECT: &[&str] = &[
    "BYTEPS_ADDRESS_POOL_SIZE",
    "BYTEPS_IPC_COPY_NUM_THREADS",
    "BYTEPS_IPC_ENABLE_ASYNC_COPY",
    "BYTEPS_LOCAL_SIZE",
    "BYTEPS_PARTITION_BYTES",
    "BYTEPS_PCIE_SWITCH_SIZE",
    "BYTEPS_PRINT_RDMA_LOG",
    "BYTEPS_RDMA_MAX_CONCURR_WR",
    "BYTEPS_UCX_ERRH_ENABLE",
    "BYTEPS_UCX_FORCE_REQ_ORDER",
    "BYTEPS_UCX_QUEUE_SENDS",
    "BYTEPS_UCX_RECONNECT_TMO",
    "BYTEPS_UCX_SHORT_THRESH",
    "BYTEPS_ZMQ_MAX_SOCKET",
    "BYTEPS_ZMQ_NTHREADS",
    "DMLC_LOCKLESS_QUEUE",
    "DMLC_NUM_CPU_DEV",
    "DMLC_NUM_GPU_DEV",
    "DMLC_NUM_PORTS",
    "DMLC_POLLING_IN_NANOSECOND",
    "DMLC_PS_WATER_MARK",
    "ENABLE_PROFILING",
    "PROFILE_PATH",
    "PSLITE_UCX_*",
    "PS_HEARTBEAT_INTERVAL",
    "UCX_*",
];
