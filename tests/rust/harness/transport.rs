//! The transports that a job can be told to use.

use std::sync::LazyLock;

use super::cuda;
use super::host::{can_change_user, share_rdma_devices, skip};
use super::process::Process;
use super::programs::{built, isolated};

/// A short `PS_PEER_TIMEOUT`, which is still long enough for a live node on a loaded host to be heard.
pub const PEER_TIMEOUT_SECONDS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Whatever the library chooses. A job does not check its links then.
    Auto,
    Tcp,
    ShmDirect,
    ShmRing,
    /// ps-lite's own protocol, in the encoding of dmlc.
    Zmq,
    /// ps-lite's own protocol, in the encoding of BytePS's master, whose workers also read their DEALER sockets.
    ZmqByteps,
    /// RDMA, as `PS_TRANSPORT` names it.
    Rdma,
    /// RDMA, as BytePS users get it. Each node is another user, so that none can share memory, and may lock 8 MiB.
    RdmaEnabled,
    /// Links of this kind, between nodes whose values are in GPU memory.
    Gpu(&'static Self),
    /// RDMA between nodes whose values are in GPU memory, with an adapter that can register the double's memory.
    GpuDirectRdma,
}

impl Transport {
    /// The kind of its links, without regard to where the values are.
    pub fn links(self) -> Self {
        match self {
            Self::Gpu(links) => *links,
            Self::GpuDirectRdma => Self::Rdma,
            _ => self,
        }
    }

    pub fn has_gpu_values(self) -> bool {
        self != self.links()
    }

    pub fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Auto => &[],
            Self::Tcp => &[("PS_TRANSPORT", "tcp")],
            Self::ShmDirect => &[("PS_TRANSPORT", "shm"), ("PS_SHM_COPY", "direct")],
            Self::ShmRing => &[("PS_TRANSPORT", "shm"), ("PS_SHM_COPY", "ring")],
            Self::Zmq => &[("PS_TRANSPORT", "zmq"), ("PS_ZMQ_WIRE", "dmlc")],
            Self::ZmqByteps => &[("PS_ZMQ_WIRE", "byteps-master")],
            Self::Rdma => &[("PS_TRANSPORT", "rdma")],
            Self::RdmaEnabled => &[("DMLC_ENABLE_RDMA", "1")],
            Self::Gpu(_) | Self::GpuDirectRdma => self.links().settings(),
        }
    }

    pub fn is_zmq(self) -> bool {
        matches!(self.links(), Self::Zmq | Self::ZmqByteps)
    }

    /// Whether it is ps-lite's own protocol. If so, says that the running test is skipped.
    pub fn lacks(self, feature: &str) -> bool {
        if self.is_zmq() {
            skip(&format!("ps-lite's own protocol lacks {feature}"));
        }
        self.is_zmq()
    }

    pub fn is_rdma(self) -> bool {
        matches!(self.links(), Self::Rdma | Self::RdmaEnabled)
    }

    /// A short `PS_PEER_TIMEOUT`. It is longer over RDMA, where the host may be an emulated one.
    pub fn peer_timeout_seconds(self) -> u64 {
        PEER_TIMEOUT_SECONDS * if self.is_rdma() { 2 } else { 1 }
    }

    /// What a node says whose links use it.
    pub fn report(self) -> &'static str {
        match self {
            Self::Auto => "linked by ",
            Self::Tcp => "linked by tcp",
            Self::ShmDirect => "linked by shm direct",
            Self::ShmRing => "linked by shm ring",
            Self::Zmq | Self::ZmqByteps => "linked by zmq",
            Self::Rdma | Self::RdmaEnabled => "linked by rdma",
            Self::Gpu(_) | Self::GpuDirectRdma => self.links().report(),
        }
    }

    /// Runs a test over this transport, or says why the host or the build cannot.
    pub fn run(self, test: fn(Self)) {
        static SIBLING_READS: LazyLock<String> = LazyLock::new(|| {
            let mut probe = isolated(built("build/tests/conformance"));
            Process::run(probe.arg("says_whether_siblings_can_read_each_other"), 0).await_line("")
        });
        if self.links() == Self::ShmDirect && *SIBLING_READS != "allowed" {
            return skip(&format!(
                "this host forbids process_vm_readv between siblings ({})",
                *SIBLING_READS
            ));
        }
        if self.is_zmq() && !cfg!(feature = "zmq") {
            return skip("the library is built with USE_ZMQ=0");
        }
        if self == Self::RdmaEnabled && !can_change_user() {
            return;
        }
        if self == Self::GpuDirectRdma && !cuda::has_double() {
            return;
        }
        let _devices = share_rdma_devices();
        test(self);
    }
}
