//! The ways in which data can travel, and running a test over each.

use std::io::{self, Write};
use std::sync::LazyLock;

use crate::process::{Process, program};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    ShmDirect,
    ShmRing,
}

impl Transport {
    pub fn settings(self) -> [(&'static str, &'static str); 2] {
        match self {
            Self::Tcp => [("PS_TRANSPORT", "tcp"), ("PS_SHM_COPY", "auto")],
            Self::ShmDirect => [("PS_TRANSPORT", "shm"), ("PS_SHM_COPY", "direct")],
            Self::ShmRing => [("PS_TRANSPORT", "shm"), ("PS_SHM_COPY", "ring")],
        }
    }

    /// What a node says whose links use it.
    pub fn report(self) -> &'static str {
        match self {
            Self::Tcp => "linked by tcp",
            Self::ShmDirect => "linked by shm direct",
            Self::ShmRing => "linked by shm ring",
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
        test(self);
    }
}

/// Says why the running test checks nothing. Unlike `eprintln!`, this shows when the test passes.
pub fn skip(why: &str) {
    let line = format!("skipped {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Makes three tests of each function that takes a `Transport`.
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
        }
    )+};
}
