//! Runs a program as every node of a job on loopback.

use std::path::Path;

use crate::harness::{Job, Plan, Transport};

/// Starts a job whose nodes ask for no rank. They inherit no variables, so cargo's library path cannot stand in for a
/// missing run path.
pub fn start_job(program: &Path, servers: u32, workers: u32, settings: &[(&'static str, &str)]) -> Job {
    let plan = Plan::new(Transport::Auto, workers, servers, "").program(program).set("DMLC_RANK", "");
    plan.set_all(settings.iter().copied()).start()
}

/// Every node must succeed. Returns what they have printed: the scheduler first, then the servers, then the workers.
#[track_caller]
pub fn output_of(job: &mut Job) -> String {
    job.expect_exit(0);
    job.nodes().into_iter().map(|node| job[node].stdout().to_string()).collect()
}

#[track_caller]
pub fn run_job(program: &Path, servers: u32, workers: u32) -> String {
    output_of(&mut start_job(program, servers, workers, &[]))
}

/// For a build of `consumer/job.cc`.
#[track_caller]
pub fn assert_job_sums(program: &Path) {
    assert_eq!(run_job(program, 1, 1), "11 22\n");
}
