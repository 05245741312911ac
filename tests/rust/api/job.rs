//! Starts every node of a job in this process.

use std::collections::HashMap;
use std::thread;

use pslite_rs::{Config, Key, Node, Operation, Pairs, Role, Route, Server, key_range};

#[allow(clippy::duplicate_mod, reason = "the library's unit tests include this file without the harness")]
#[path = "../harness/port.rs"]
mod port;

use port::ReservedPort;

/// The settings that select a transport, and a test of the links that they must give.
pub type Way = (&'static [(&'static str, &'static str)], fn(Route) -> bool);

pub const WAYS: [Way; 3] = [
    (&[("PS_TRANSPORT", "tcp")], |route| matches!(route, Route::Tcp { .. })),
    (&[("PS_SHM_COPY", "direct")], |route| route == Route::Shm { direct: true }),
    (&[("PS_SHM_COPY", "ring")], |route| route == Route::Shm { direct: false }),
];

pub const ZMQ: Way = (&[("PS_TRANSPORT", "zmq")], |route| route == Route::Zmq);

pub struct Job {
    pub port: u16,
    _reservation: ReservedPort,
    settings: Vec<(&'static str, &'static str)>,
    pub scheduler: Node,
    pub servers: Vec<Node>,
    pub workers: Vec<Node>,
}

impl Job {
    pub fn start(workers: usize, servers: usize, way: Way) -> Self {
        Self::start_with(workers, servers, way, &[])
    }

    pub fn start_with(
        workers: usize,
        servers: usize,
        (settings, is_expected): Way,
        more: &[(&'static str, &'static str)],
    ) -> Self {
        let job = Self::new(workers, servers, settings, more);
        job.start_nodes();
        for links in job.workers.iter().map(Node::links) {
            assert!(links.len() == servers && links.iter().all(|link| is_expected(link.route)), "{links:?}");
        }
        job
    }

    /// A job whose nodes have not started.
    pub fn new(
        workers: usize,
        servers: usize,
        settings: &[(&'static str, &'static str)],
        more: &[(&'static str, &'static str)],
    ) -> Self {
        let reservation = ReservedPort::on_loopback();
        let nodes = |count| (0..count).map(|_| Node::new()).collect();
        Self {
            port: reservation.port(),
            _reservation: reservation,
            settings: [settings, more].concat(),
            scheduler: Node::new(),
            servers: nodes(servers),
            workers: nodes(workers),
        }
    }

    pub fn start_nodes(&self) {
        let roles = [
            (Role::Scheduler, std::slice::from_ref(&self.scheduler)),
            (Role::Server, &self.servers),
            (Role::Worker, &self.workers),
        ];
        thread::scope(|scope| {
            for (role, nodes) in roles {
                for (rank, node) in nodes.iter().enumerate() {
                    let config = self.config(role, rank);
                    scope.spawn(move || assert_eq!(node.start(&config).unwrap().id.rank() as usize, rank));
                }
            }
        });
    }

    pub fn config(&self, role: Role, rank: usize) -> Config {
        Config::from_pairs(self.variables(role, rank)).unwrap()
    }

    pub fn variables(&self, role: Role, rank: usize) -> Vec<(&'static str, String)> {
        let place = [
            ("DMLC_ROLE", role.to_string()),
            ("DMLC_RANK", rank.to_string()),
            ("DMLC_NUM_WORKER", self.workers.len().to_string()),
            ("DMLC_NUM_SERVER", self.servers.len().to_string()),
            ("DMLC_PS_ROOT_URI", "127.0.0.1".into()),
            ("DMLC_PS_ROOT_PORT", self.port.to_string()),
            ("PS_STALL_TIMEOUT", "120".into()),
        ];
        let more = self.settings.iter().map(|&(name, value)| (name, value.to_owned()));
        place.into_iter().chain(more).collect()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.workers.iter().chain(&self.servers).chain([&self.scheduler])
    }

    pub fn finalize(&self) {
        thread::scope(|scope| self.nodes().for_each(|node| _ = scope.spawn(|| node.finalize().unwrap())));
    }

    /// One key of each server.
    pub fn keys(&self, offset: Key) -> Vec<Key> {
        let servers = self.servers.len() as u32;
        (0..servers).map(|rank| key_range(rank, servers).start + offset).collect()
    }

    /// Servers that add what is pushed to what they have under the request's first key.
    pub fn summing_servers(&self) -> Vec<Server<u32>> {
        let serve = |node| {
            let (server, mut store) = (Server::<u32>::new(node, 0).unwrap(), HashMap::<Key, Vec<u32>>::new());
            server.set_handler(move |request, responder| {
                let (origin, Pairs { keys, vals, .. }) = (request.origin(), request.pairs());
                let sums = store.entry(keys[0]).or_insert_with(|| vec![0; vals.len()]);
                sums.iter_mut().zip(vals).for_each(|(sum, val)| *sum += val);
                let lens = vec![(sums.len() / keys.len()) as i32; keys.len()];
                let reply = if origin.operation() == Operation::Push {
                    Pairs::default()
                } else {
                    Pairs { keys, vals: sums, lens: &lens }
                };
                responder.respond(&origin, reply).unwrap();
            });
            server
        };
        self.servers.iter().map(serve).collect()
    }
}
