//! `pslite launch`.

mod access;
mod endings;
mod failures;
mod output;
mod ranks;
mod recovery;
mod starting;

use std::fs;
use std::process::Command;

use nix::unistd::Pid;

use crate::harness::{Process, built, eventually, state_of};
use crate::program::pslite;

/// Every node runs `script`. There `$NODE` is `scheduler`, `server0` and so on, `$CASES` is the program of the
/// conformance tests, and `await FILE` waits for a file.
fn launch(options: &str, script: &str) -> Command {
    let prelude = r#"NODE=$DMLC_ROLE$DMLC_RANK; await() { until [ -e "$1" ]; do sleep 0.05; done; }"#;
    let mut command = pslite(&format!("launch {options} -- sh -c"));
    command.arg(format!("{prelude}\n{script}")).env("CASES", built("build/tests/conformance"));
    command
}

/// Waits until the nodes have added this many processes to the file `pids`.
#[track_caller]
fn await_pids(job: &Process, count: usize) -> Vec<Pid> {
    let text = || fs::read_to_string(job.path("pids")).unwrap_or_default();
    eventually(&format!("there are {count} pids"), || text().matches('\n').count() >= count);
    text().lines().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
}

fn living(pids: &[Pid]) -> Vec<Pid> {
    pids.iter().copied().filter(|&pid| state_of(pid).is_some()).collect()
}

/// The launcher must exit with `code`, and none of `pids` may outlive it even for a moment.
#[track_caller]
fn expect_exit_without(job: &mut Process, code: i32, pids: &[Pid]) {
    assert_eq!(job.await_own_exit().code(), Some(code));
    assert_eq!(living(pids), []);
}
