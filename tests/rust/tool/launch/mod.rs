//! `pslite launch`.

mod endings;
mod failures;
mod output;
mod ranks;
mod recovery;
mod starting;

use std::process::Command;

use nix::unistd::Pid;

use crate::process::{Process, built, pslite, state_of};

/// Every node runs `script`. There `$NODE` is `scheduler`, `server0` and so on, `$CASES` is the program of the
/// conformance tests, and `await FILE` waits for a file.
fn launch(options: &str, script: &str) -> Command {
    let prelude = r#"NODE=$DMLC_ROLE$DMLC_RANK; await() { until [ -e "$1" ]; do sleep 0.05; done; }"#;
    let mut command = pslite(&format!("launch {options} -- sh -c"));
    command.arg(format!("{prelude}\n{script}")).env("CASES", built("tests/conformance"));
    command
}

/// Waits until the nodes have added this many processes to the file `pids`.
#[track_caller]
fn await_pids(job: &Process, count: usize) -> Vec<Pid> {
    job.await_text("pids", "\n", count);
    job.text("pids").lines().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
}

fn living(pids: &[Pid]) -> Vec<Pid> {
    pids.iter().copied().filter(|&pid| state_of(pid).is_some()).collect()
}
