//! Real jobs on loopback, whose nodes a test starts one by one.

use std::io::Write;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::thread;

use pslite_rs::{Config, Node, Role};

use crate::port::ReservedPort;
use crate::process::{Process, built, isolated, pslite};

pub struct Plan {
    pub port: u16,
    settings: Vec<(&'static str, String)>,
    _reservation: ReservedPort,
}

impl Plan {
    pub fn new(servers: u32, workers: u32) -> Self {
        let reservation = ReservedPort::on(Ipv4Addr::LOCALHOST);
        let port = reservation.address().port();
        Self { port, settings: Vec::new(), _reservation: reservation }
            .set("DMLC_NUM_SERVER", servers)
            .set("DMLC_NUM_WORKER", workers)
            .set("DMLC_PS_ROOT_URI", "127.0.0.1")
            .set("DMLC_PS_ROOT_PORT", port)
    }

    pub fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.settings.push((name, value.to_string()));
        self
    }

    fn settings_of(&self, role: Role, rank: u32) -> impl Iterator<Item = (&'static str, String)> {
        self.settings
            .iter()
            .cloned()
            .chain([("DMLC_ROLE", role.to_string()), ("DMLC_RANK", rank.to_string())])
    }

    /// The tool, with the variables that all nodes share.
    pub fn pslite(&self, words: &str) -> Command {
        let mut command = pslite(words);
        command.envs(self.settings.clone());
        command
    }

    /// A process that runs a case of the conformance tests.
    pub fn start(&self, role: Role, rank: u32, case: &str) -> Process {
        let mut command = isolated(built("tests/conformance"));
        Process::start(command.args(case.split(' ')).envs(self.settings_of(role, rank)).stdin(Stdio::piped()))
    }

    /// Returns the scheduler, the servers and the workers, once they have joined.
    pub fn start_all(&self, servers: &[&str], workers: &[&str]) -> Vec<Process> {
        let mut nodes = vec![self.start(Role::Scheduler, 0, "round_trips")];
        for (role, cases) in [(Role::Server, servers), (Role::Worker, workers)] {
            nodes.extend(cases.iter().zip(0..).map(|(case, rank)| self.start(role, rank, case)));
        }
        nodes.iter().for_each(|node| node.await_text("stdout", "joined", 1));
        nodes
    }

    /// Starts nodes in this process, with these roles and ranks.
    pub fn start_here(&self, places: impl IntoIterator<Item = (Role, u32)>) -> Vec<Node> {
        thread::scope(|scope| {
            let start = |(role, rank)| {
                let (config, node) = (Config::from_pairs(self.settings_of(role, rank)).unwrap(), Node::new());
                scope.spawn(move || node.start(&config).map(|_| node).unwrap())
            };
            let starts: Vec<_> = places.into_iter().map(start).collect();
            starts.into_iter().map(|start| start.join().unwrap()).collect()
        })
    }
}

/// Lets a case go on that waits for it.
pub fn cue(node: &mut Process) {
    node.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
}
