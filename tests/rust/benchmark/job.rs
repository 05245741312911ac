//! A job whose nodes are started one by one, each with its role.

use std::net::Ipv4Addr;
use std::process::Command;

use crate::port::ReservedPort;
use crate::process::{Running, tool};

pub struct Job {
    workers: usize,
    servers: usize,
    root: ReservedPort,
}

impl Job {
    pub fn new(workers: usize, servers: usize) -> Self {
        Self { workers, servers, root: ReservedPort::on(Ipv4Addr::LOCALHOST) }
    }

    /// Makes a command a node of this job.
    pub fn enrol(&self, mut command: Command, role: &str, rank: usize) -> Command {
        let port = self.root.address().port();
        command
            .env("DMLC_ROLE", role)
            .env("DMLC_RANK", rank.to_string())
            .env("DMLC_NUM_WORKER", self.workers.to_string())
            .env("DMLC_NUM_SERVER", self.servers.to_string())
            .env("DMLC_PS_ROOT_URI", "127.0.0.1")
            .env("DMLC_PS_ROOT_PORT", port.to_string());
        command
    }

    /// The role and rank of each node: the workers, the servers, then the scheduler.
    pub fn nodes(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let roles = [("worker", self.workers), ("server", self.servers), ("scheduler", 1)];
        roles.into_iter().flat_map(|(role, count)| (0..count).map(move |rank| (role, rank)))
    }

    /// Starts the nodes in the order of [`Job::nodes`], once `adjust` has seen each one's command.
    pub fn start(&self, arguments: &[&str], adjust: impl Fn(&mut Command, &str, usize)) -> Vec<Running> {
        let start = |(role, rank)| {
            let mut command = self.enrol(tool(arguments), role, rank);
            adjust(&mut command, role, rank);
            Running::start(&mut command)
        };
        self.nodes().map(start).collect()
    }
}
