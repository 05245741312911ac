//! The checks of `pslite doctor`. They live in the library so that they run the code that a node runs.
//!
//! Each section is a file with an `examine`. None of this is part of the library's interface.

mod findings;
mod limits;
mod network;
mod rdma;
mod same_host;
mod scheduler;
mod settings;
mod spelling;

use std::process::Command;

use self::findings::Findings;
pub use self::findings::{Finding, Level, binary_size};
pub use self::same_host::be_neighbour;

/// Checks this host with this process's environment. `neighbour` starts a process that gives one more argument to
/// [`be_neighbour`], and prints what that returns.
pub fn examine(neighbour: Command) -> Vec<Finding> {
    let mut findings = Findings::default();
    let subject = settings::examine(findings.section("settings"));
    let towards_scheduler = scheduler::examine(&subject, findings.section("scheduler"));
    network::examine(&subject, towards_scheduler, findings.section("network"));
    rdma::examine(&subject, towards_scheduler, findings.section("rdma"));
    same_host::examine(&subject, neighbour, findings.section("same_host"));
    limits::examine(&subject, findings.section("limits"));
    findings.all
}

/// The content of a small file of the kernel's, trimmed.
fn kernel_text(path: impl AsRef<std::path::Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}
