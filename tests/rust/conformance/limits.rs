//! What a node takes of the host, and nodes under the limits of `ulimit`: too few descriptors, and messages for which
//! there is no memory.

use std::time::Instant;

use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::{Plan, Transport};

mod a_node_names_the_descriptors_that_it_needs_and_runs_with_those {
    test_over!(a_node_names_the_descriptors_that_it_needs_and_runs_with_those: tcp Tcp, shm_ring ShmRing, zmq Zmq);
}

mod a_message_is_refused_without_taking_its_memory {
    test_over!(a_message_is_refused_without_taking_its_memory: tcp Tcp, shm_direct ShmDirect, shm_ring ShmRing);
}

mod bursts_of_many_sizes_share_memory_and_give_it_back {
    test_over!(bursts_of_many_sizes_share_memory_and_give_it_back: tcp Tcp, shm_direct ShmDirect, zmq Zmq);
}

/// So many peers that a descriptor more for each would exceed what a node has to spare.
const PEERS: u32 = 16;
const MEMORY_CAP: &str = "-v 1048576";

/// How many descriptors a node says that it needs, when it has too few.
fn descriptors_needed(plan: Plan, node: Node) -> u64 {
    let mut process = plan.cast(node, "says_why_it_cannot_start").under_ulimit(node, "-n 12").spawn(node);
    process.expect_line(&["Start threw", "too few descriptors", "the 3 that are open", "ulimit -n is 12"]);
    process.expect_exit(0);
    let line = process.await_line("Start threw");
    line.split_once(" in all").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap()
}

fn a_node_names_the_descriptors_that_it_needs_and_runs_with_those(transport: Transport) {
    for (workers, servers, hub) in [(1, PEERS, Worker(0)), (PEERS, 1, Server(0))] {
        let plan =
            || Plan::new(transport, workers, servers, "sums_what_every_worker_pushes").set("PS_TCP_FLOWS", 2);
        let limit = |limited: Plan, node| {
            limited.under_ulimit(node, &format!("-n {}", descriptors_needed(plan(), node)))
        };
        [hub, Scheduler].into_iter().fold(plan(), limit).start().expect_success();
    }
}

/// The worker runs `case` with so many bytes, which the server must refuse for this reason.
#[track_caller]
fn expect_refusal(transport: Transport, case: &str, bytes: u64, reason: &str) {
    let plan = Plan::new(transport, 1, 1, "withholds_replies").cast(Worker(0), case).set("BYTES", bytes);
    let plan = plan.set_on(Server(0), "PS_MAX_MESSAGE_BYTES", "3GiB").set("PS_TCP_FLOWS", 1);
    let mut job = plan.under_ulimit(Server(0), MEMORY_CAP).start().joined();
    let start = Instant::now();
    job[Worker(0)].cue();
    job[Worker(0)].await_line(" threw: ");
    println!("{bytes} bytes were refused in {:.1?}: {reason}", start.elapsed());
    job.expect_blame(&[(Server(0), 1), (Worker(0), 0), (Scheduler, 1)], Worker(0), reason);
}

fn a_message_is_refused_without_taking_its_memory(transport: Transport) {
    expect_refusal(transport, "pushes_untouched_pages", 4 << 30, "exceeds PS_MAX_MESSAGE_BYTES=3221225472");
    expect_refusal(transport, "pushes_untouched_pages", 2 << 30, "cannot allocate");
}

#[test]
fn so_is_a_frame_that_lies_about_its_size() {
    expect_refusal(
        Transport::Tcp,
        "announces_values_that_never_come",
        u64::MAX,
        "exceeds PS_MAX_MESSAGE_BYTES",
    );
    expect_refusal(Transport::Tcp, "announces_values_that_never_come", 2 << 30, "cannot allocate");
}

#[test]
fn a_node_whose_addresses_are_limited_maps_no_tensors() {
    let plan = Plan::new(Transport::ShmRing, 1, 2, "tensors_from_the_pool_go_there_and_back");
    let mut job = plan.under_ulimit(Server(0), "-v 67108864").start();
    job.expect_success();
    assert_eq!(job[Worker(0)].lines_with("shared "), ["shared 0, staged 0", "shared 1, staged 0"]);
}

fn bursts_of_many_sizes_share_memory_and_give_it_back(transport: Transport) {
    Plan::new(transport, 1, 1, "bursts_of_many_sizes_share_memory_and_give_it_back").start().expect_success();
}
