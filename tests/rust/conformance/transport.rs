//! The ways in which data can travel, and running a test over each.

use std::io::{self, Write};
use std::sync::LazyLock;

use crate::process::{Process, program};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    ShmDirect,
    ShmRing,
    /// Named by `PS_TRANSPORT`.
    Rdma,
    /// As BytePS users get it. Each node is another user, so none can share memory, and has 8 MiB of locked memory.
    RdmaEnabled,
}

impl Transport {
    pub fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Tcp => &[("PS_TRANSPORT", "tcp")],
            Self::ShmDirect => &[("PS_TRANSPORT", "shm"), ("PS_SHM_COPY", "direct")],
            Self::ShmRing => &[("PS_TRANSPORT", "shm"), ("PS_SHM_COPY", "ring")],
            Self::Rdma => &[("PS_TRANSPORT", "rdma")],
            Self::RdmaEnabled => &[("DMLC_ENABLE_RDMA", "1")],
        }
    }

    pub fn is_rdma(self) -> bool {
        matches!(self, Self::Rdma | Self::RdmaEnabled)
    }

    /// Longer where the host may be an emulated one.
    pub fn peer_timeout_seconds(self) -> u64 {
        crate::failures::PEER_TIMEOUT_SECONDS * if self.is_rdma() { 2 } else { 1 }
    }

    /// What a node says whose links use it.
    pub fn report(self) -> &'static str {
        match self {
            Self::Tcp => "linked by tcp",
            Self::ShmDirect => "linked by shm direct",
            Self::ShmRing => "linked by shm ring",
            Self::Rdma | Self::RdmaEnabled => "linked by rdma",
        }
    }

    pub fn run(self, test: fn(Self)) {
        static SIBLING_READS: LazyLock<String> = LazyLock::new(|| {
            let mut probe = program("conformance");
            probe.arg("says_whether_siblings_can_read_each_other");
            let mut probe = Process::spawn("the probe".into(), probe);
            probe.expect_exit(0);
            probe.await_line("")
        });
        if self == Self::ShmDirect && *SIBLING_READS != "allowed" {
            return skip(&format!(
                "this host forbids process_vm_readv between siblings ({})",
                *SIBLING_READS
            ));
        }
        if self == Self::RdmaEnabled && !can_change_user() {
            return;
        }
        let _devices = crate::rdma::share_devices();
        test(self);
    }
}

/// If not, says that the running test is skipped.
pub fn can_change_user() -> bool {
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        skip("only root can run each node as another user");
    }
    is_root
}

/// Says why the running test checks nothing. Unlike `eprintln!`, this shows when the test passes.
pub fn skip(why: &str) {
    let line = format!("skipped {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Makes a test for each transport of each function that takes one.
macro_rules! over_every_transport {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::transport::Transport;

            #[test]
            fn tcp() {
                Transport::Tcp.run(super::$test);
            }

            #[test]
            fn shm_direct() {
                Transport::ShmDirect.run(super::$test);
            }

            #[test]
            fn shm_ring() {
                Transport::ShmRing.run(super::$test);
            }

            #[test]
            #[ignore = "`make test-rdma` runs it"]
            fn rdma() {
                Transport::Rdma.run(super::$test);
            }

            #[test]
            #[ignore = "`make test-rdma` runs it"]
            fn rdma_enabled() {
                Transport::RdmaEnabled.run(super::$test);
            }
        }
    )+};
}
