//! `--restarts` with nodes of the library, which are this program again.

use pslite_rs::{Config, Node, Options, Pairs, Role, Server, Worker};

use crate::harness::Process;
use crate::program::pslite;

/// The variable that tells this program to be a node.
const IS_NODE: &str = "RECOVERY_TEST_NODE";

#[test]
fn a_restarted_worker_takes_its_place_in_the_running_job() {
    if std::env::var_os(IS_NODE).is_some() {
        return be_node();
    }
    let mut command = pslite("launch -s 1 -w 2 --restarts 1 --");
    command
        .arg(std::env::current_exe().unwrap())
        .args([module_path!().trim_start_matches("tool::"), "--nocapture"]);
    let job = Process::run(command.env(IS_NODE, "1").env("PS_RECOVERY_TIMEOUT", "50"), 0);
    job.stdout().expect_together(&["[worker 1]", "the replacement has 6"]);
    assert_eq!(job.stderr().matches("exited with status 3; restart 1 of 1").count(), 1);
}

/// Worker 1 adds 3 to the server's sum and dies, and its replacement adds as much.
fn be_node() {
    let node = Node::new();
    let identity = node.start(&Config::from_env().unwrap()).unwrap();
    let _server = (identity.id.role() == Role::Server).then(|| {
        let (server, mut sum) = (Server::<u32>::new(&node, 0).unwrap(), [0]);
        server.set_handler(move |request, responder| {
            sum[0] += request.pairs().vals[0];
            responder.respond(&request.origin(), Pairs::new(request.pairs().keys, &sum)).unwrap();
        });
        server
    });
    if (identity.id.role(), identity.id.rank()) == (Role::Worker, 1) {
        let mut vals = [3];
        Worker::<u32>::new(&node, 0, 0)
            .unwrap()
            .push_pull(&[7], &mut vals, &mut [], Options::default())
            .unwrap();
        if !identity.is_recovery {
            std::process::exit(3);
        }
        println!("the replacement has {}", vals[0]);
    }
    node.finalize().unwrap();
}
