//! A job on a host of its own: a network namespace with loopback, and an empty `/dev/shm`.

use std::env;

use crate::harness::{Namespace, Node, Plan, Process, Transport, built, passes};

const SET_UP: &str = "ip link set lo up; mount -t tmpfs tmpfs /dev/shm";

pub const TRANSPORTS: [Transport; 3] = [Transport::ShmDirect, Transport::ShmRing, Transport::Tcp];

/// The arguments of the program.
pub struct Load {
    pub rounds: u64,
    pub period_ms: u64,
    pub bytes_per_round: u64,
}

/// Whether the kernel lets a test make such a host. If not, says that the running test is skipped.
pub fn has_namespaces() -> bool {
    passes(&Namespace::new().and_then(|host| host.shell(SET_UP)))
}

/// The nodes of a job in the order in which they start. Worker 0 comes last.
pub fn nodes(workers: u32, servers: u32) -> Vec<Node> {
    Node::all(0, servers).chain((0..workers).rev().map(Node::Worker)).collect()
}

/// Makes a host, and a job whose nodes all run there.
pub fn host_and_plan(transport: Transport, workers: u32, servers: u32, load: Load) -> (Namespace, Plan) {
    let host = Namespace::new().unwrap();
    host.shell(SET_UP).unwrap();
    let arguments = format!("{} {} {}", load.rounds, load.period_ms, load.bytes_per_round);
    let mut plan = Plan::new(transport, workers, servers, &arguments)
        .program(built("build/tests/abuse"))
        .set("DMLC_PS_ROOT_PORT", 9000)
        .set("HOME", "/dev/shm")
        .set("TMPDIR", "/dev/shm")
        .set("PS_VERBOSE", env::var("PS_VERBOSE").unwrap_or_default());
    for node in Node::all(workers, servers) {
        plan = plan.through(node, host.command("env").arg("--chdir=/dev/shm"));
    }
    (host, plan)
}

/// Every link that a node has reported must be of this kind.
#[track_caller]
pub fn expect_links(node: &Process, transport: Transport) {
    assert_eq!(node.lines_with(transport.report()), node.lines_with("linked by "));
}

/// No file, segment or socket may outlive the nodes.
#[track_caller]
pub fn expect_no_leftovers(host: &Namespace) {
    assert_eq!(host.shell("ls -A /dev/shm; ss -Hxa; ss -Hlt").unwrap(), "");
}
