//! Which nodes a job has, and the command that starts each.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io;
use std::path::Path;
use std::process::Command;

use crate::{NodeId, Role};
use nix::errno::Errno;

use crate::tool::error::Error;
use crate::tool::words::counted;

/// The library's limit.
pub const MAX_NODES_OF_A_ROLE: u32 = 1_000_000;

/// The settings that differ between the nodes of a job.
pub const OWN_TO_A_NODE: [&str; 3] = ["DMLC_ROLE", "DMLC_RANK", "DMLC_WORKER_ID"];
/// The settings that place a node on a cluster, and so do not hold in a local job.
pub const PLACE_ON_A_CLUSTER: [&str; 4] =
    ["DMLC_NODE_HOST", "DMLC_INTERFACE", "DMLC_PORT", "BYTEPS_ORDERED_HOSTS"];

/// What the nodes run. Neither is empty.
pub struct Commands {
    pub workers: Vec<OsString>,
    pub others: Vec<OsString>,
}

pub struct Job<'a> {
    pub servers: u32,
    pub workers: u32,
    pub root_host: String,
    pub root_port: u16,
    /// One that the launcher has made. A user's own is inherited.
    pub token: Option<String>,
    pub commands: &'a Commands,
}

impl Job<'_> {
    /// The job's nodes, in the order of a launcher's ranks.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        let servers = (0..self.servers).map(|rank| NodeId::new(Role::Server, rank));
        let workers = (0..self.workers).map(|rank| NodeId::new(Role::Worker, rank));
        [NodeId::SCHEDULER].into_iter().chain(servers).chain(workers)
    }

    fn words_of(&self, node: NodeId) -> &[OsString] {
        if node.role() == Role::Worker { &self.commands.workers } else { &self.commands.others }
    }

    /// What the launcher sets for all nodes.
    pub fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let place = [
            ("DMLC_NUM_SERVER", self.servers.to_string()),
            ("DMLC_NUM_WORKER", self.workers.to_string()),
            ("DMLC_PS_ROOT_URI", self.root_host.clone()),
            ("DMLC_PS_ROOT_PORT", self.root_port.to_string()),
        ];
        place.into_iter().chain(self.token.clone().map(|token| ("PS_JOB_TOKEN", token)))
    }

    pub fn command_of(&self, node: NodeId) -> Command {
        let mut command = Command::new(&self.words_of(node)[0]);
        for name in OWN_TO_A_NODE {
            command.env_remove(name);
        }
        command
            .args(&self.words_of(node)[1..])
            .envs(self.settings())
            .env("DMLC_ROLE", node.role().to_string());
        if node.role() != Role::Scheduler {
            command.env("DMLC_RANK", node.rank().to_string());
        }
        if node.role() == Role::Worker {
            command.env("DMLC_WORKER_ID", node.rank().to_string());
        }
        command
    }

    pub fn cannot_start(&self, node: NodeId, cause: io::Error) -> Error {
        cannot_run(&self.words_of(node)[0], node, cause)
    }
}

/// Makes the command a node on this host's loopback address, whatever it would inherit.
pub fn place_locally(command: &mut Command) {
    for name in PLACE_ON_A_CLUSTER {
        command.env_remove(name);
    }
    // Port 0 is any port, and overrides `PORT`, which is not ours to remove.
    command.env("DMLC_PORT", "0");
}

/// The error of a node that cannot be started, with the exit status that a shell would give.
pub fn cannot_run(program: &OsStr, node: impl fmt::Display, cause: io::Error) -> Error {
    let program = Path::new(program);
    let is_a_path = program.as_os_str().as_encoded_bytes().contains(&b'/');
    let (status, why) = match cause.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE) => {
            return Error::system(format!("start {node}"), cause);
        }
        Some(Errno::ENOENT) => match (is_a_path, program.is_file()) {
            (true, true) => (127, "the interpreter that it names does not exist".into()),
            (true, false) => (127, "there is no such file".into()),
            (false, true) => (127, "it is not in PATH; put ./ before it to run the file here".into()),
            (false, false) => (127, "it is not in PATH".into()),
        },
        _ => (126, cause.to_string()),
    };
    Error { status, message: format!("cannot run {program:?}: {why}") }
}

impl fmt::Display for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (servers, workers) = (counted(self.servers, "server"), counted(self.workers, "worker"));
        write!(f, "{servers} and {workers}, with the scheduler at ")?;
        let (host, port) = (self.root_host.trim_matches(['[', ']']), self.root_port);
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
