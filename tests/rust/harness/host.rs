//! What the host lets a test do, and the devices that tests have to share.

use std::fs::{self, File};
use std::io::{self, Write};

use nix::fcntl::{Flock, FlockArg};

use super::waiting::test_name;

/// Says why the running test leaves its checks out. Unlike `eprintln!`, this shows when the test passes.
pub fn skip(why: &str) {
    let line = format!("SKIPPED {}: {}\n", test_name(), why.trim());
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Whether a probe of the host has succeeded. If not, says that the running test is skipped, with the probe's error.
pub fn passes<T>(probe: &Result<T, String>) -> bool {
    if let Err(why) = probe {
        skip(why);
    }
    probe.is_ok()
}

/// Whether nodes can run as other users. If not, says that the running test is skipped.
pub fn can_change_user() -> bool {
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        skip("only root can run each node as another user");
    }
    is_root
}

/// Whether so much memory is available. If not, says that the running test is skipped.
pub fn has_memory(gibibytes: u64) -> bool {
    let memory = fs::read_to_string("/proc/meminfo").unwrap();
    let available = memory.split_whitespace().skip_while(|&word| word != "MemAvailable:").nth(1).unwrap();
    let has_enough = available.parse::<u64>().unwrap() >= gibibytes << 20;
    if !has_enough {
        skip(&format!("less than {gibibytes} GiB of memory is available"));
    }
    has_enough
}

/// Locks the kernel's own folder of the devices, which every process can open and which leaves no file behind.
/// A host without that folder has no devices to share.
fn lock_rdma_devices(kind: FlockArg) -> Option<Flock<File>> {
    let folder = File::open("/sys/class/infiniband").ok()?;
    Some(Flock::lock(folder, kind).unwrap())
}

/// Keeps a test's traffic from disturbing another test that has the RDMA devices to itself.
#[must_use]
pub fn share_rdma_devices() -> Option<Flock<File>> {
    lock_rdma_devices(FlockArg::LockShared)
}

/// Gives a test the RDMA devices to itself, so that it can read their counters, add one, or load the host.
#[must_use]
pub fn own_rdma_devices() -> Option<Flock<File>> {
    lock_rdma_devices(FlockArg::LockExclusive)
}
