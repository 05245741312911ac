//! The checks of `pslite doctor`. They live in the library so that they run the code that a node runs.
//!
//! Each section is a file with an `examine`. None of this is part of the library's interface.

mod findings;
mod gpu;
mod gpu_job;
mod gpu_pattern;
mod limits;
mod network;
mod rdma;
mod same_host;
mod scheduler;
mod settings;
mod spelling;

use std::process::Command;

use self::findings::Findings;
use self::scheduler::LaunchersToken;

pub use self::findings::{Finding, Level, binary_size};
use crate::message::NodeMemory;

/// Checks this host with this process's environment. `neighbour` starts a process that gives one more argument to
/// [`be_neighbour`], and prints what that returns.
pub fn examine(neighbour: &dyn Fn() -> Command, launchers_token: LaunchersToken<'_>) -> Vec<Finding> {
    let mut findings = Findings::default();
    let subject = settings::examine(findings.section("settings"));
    let path = scheduler::examine(&subject, launchers_token, findings.section("scheduler"));
    network::examine(&subject, path, findings.section("network"));
    let memory = NodeMemory::new();
    rdma::examine(&subject, &memory, path.source, findings.section("rdma"));
    same_host::examine(&subject, neighbour(), findings.section("same_host"));
    gpu::examine(&subject, &memory, neighbour, findings.section("gpu"));
    limits::examine(&subject, findings.section("limits"));
    findings.all
}

/// The second process's part of a check.
pub fn be_neighbour(task: &str) -> String {
    task.strip_prefix(gpu::TASK).map_or_else(|| same_host::be_neighbour(task), gpu::be_neighbour)
}
