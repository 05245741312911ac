//! Which of several failures came first.
//!
//! The order of exits can mislead: a node may close its links and then spend a second on a core dump or on
//! Python's teardown, while the survivors exit at once. But they log whom they have lost.

use std::fmt::{self, Display};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::{NodeId, Role};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::tool::error::Error;

pub struct Failure {
    pub node: NodeId,
    pub pid: Pid,
    pub status: ExitStatus,
    /// How often the node had been restarted.
    pub restarts: u32,
}

impl Failure {
    /// Whether a signal has ended the node, and not an error that it has found.
    pub fn was_stopped(&self) -> bool {
        as_a_shell_reports(self.status) > 128
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {}) {}", self.node, self.pid, how_it_ended(self.status))
    }
}

/// The node that the library names as the cause of a failed job, if `output` has such a line.
pub fn accused_in(output: &[u8]) -> Option<NodeId> {
    let output = String::from_utf8_lossy(output);
    // In JSON, a message cannot hold the second form, since its quotes would be escaped.
    let starts = ["] error: the job has failed: ", r#","message":"the job has failed: "#];
    starts.iter().find_map(|start| output.split_once(start)).and_then(|(_, cause)| subject_of(cause))
}

/// The workers that an elastic job has gone on without, by the scheduler's `output`.
pub fn written_off_in(output: &[u8]) -> Vec<NodeId> {
    let output = String::from_utf8_lossy(output);
    let warning =
        |line| ["] warning: ", r#","message":""#].iter().find_map(|start| str::split_once(line, start));
    let lines = output.lines().filter(|line| line.contains(". It is written off, and "));
    lines.filter_map(|line| subject_of(warning(line)?.1)).collect()
}

fn subject_of(cause: &str) -> Option<NodeId> {
    let mut words = cause.trim_start_matches("the ").split([' ', ':', ',', '\n', '"']);
    let role = match words.next()? {
        "scheduler" => return Some(NodeId::SCHEDULER),
        "server" => Role::Server,
        "worker" => Role::Worker,
        _ => return None,
    };
    Some(NodeId::new(role, words.next()?.parse().ok()?))
}

/// `failures` are in the order of their exits, and the launcher has caused none of them.
pub fn first_cause(failures: &[Failure], accused: Option<NodeId>) -> Option<Error> {
    let failure = failures.iter().find(|failure| Some(failure.node) == accused).or(failures.first())?;
    let message = match accused {
        Some(node) if node != failure.node => {
            format!("{failure}, after the job had failed because of {node}")
        }
        _ => failure.to_string(),
    };
    Some(Error { status: as_a_shell_reports(failure.status), message })
}

pub fn blame(process: impl Display, status: ExitStatus) -> Error {
    Error { status: as_a_shell_reports(status), message: format!("{process} {}", how_it_ended(status)) }
}

pub fn as_a_shell_reports(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()) as u8
}

fn how_it_ended(status: ExitStatus) -> String {
    match status.signal().map(|number| (number, Signal::try_from(number))) {
        Some((_, Ok(signal))) => format!("was killed by {signal}"),
        Some((number, Err(_))) => format!("was killed by signal {number}"),
        None => format!("exited with status {}", as_a_shell_reports(status)),
    }
}
