//! What a node leaves behind when it dies, and how it bears a bad standard error.
//! The cases of `guest.cc` check the rest from inside.

use std::fs;

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Plan, Transport};

over_every_transport!(
    a_forked_child_does_not_hide_its_parents_death + central,
    a_crash_leaves_no_files,
    a_full_standard_error_stops_no_node,
    a_standard_error_without_a_reader_kills_no_node,
    closed_standard_descriptors_are_not_taken
);

fn expect_success_with_standard_error(transport: Transport, state: &str) {
    let case = format!("round_trips_with_a_bad_standard_error {state}");
    Plan::new(transport, 1, 1, &case).set("PS_VERBOSE", 2).start().expect_success();
}

fn a_full_standard_error_stops_no_node(transport: Transport) {
    expect_success_with_standard_error(transport, "full");
}

fn a_standard_error_without_a_reader_kills_no_node(transport: Transport) {
    expect_success_with_standard_error(transport, "without_a_reader");
}

fn closed_standard_descriptors_are_not_taken(transport: Transport) {
    Plan::new(transport, 1, 1, "keeps_its_standard_descriptors").start().expect_success();
}

fn a_forked_child_does_not_hide_its_parents_death(transport: Transport) {
    // The child keeps libzmq's descriptors, so there the death shows as silence.
    let (timeout, symptom) = if transport.is_zmq() {
        (transport.peer_timeout_seconds(), "was lost: it has been silent")
    } else {
        (60, "was lost: its connection")
    };
    let plan = Plan::new(transport, 1, 1, "withholds_replies").set("PS_PEER_TIMEOUT", timeout);
    let mut job = plan.cast(Worker(0), "forks_a_child_that_outlives_it").start().joined();
    job[Worker(0)].await_line("the child runs");
    job[Worker(0)].kill();
    job.expect_blame(&[(Server(0), 1), (Scheduler, 1)], Worker(0), symptom);
    job[Worker(0)].cue();
    job[Worker(0)].await_line("the child is still there");
}

fn a_crash_leaves_no_files(transport: Transport) {
    let mut job = Plan::new(transport, 1, 1, "streams_large_values").start().joined();
    job[Worker(0)].await_line("streaming");
    // Frozen first, so that none sees another die and tidies up.
    job.nodes().into_iter().for_each(|node| job[node].freeze());
    for node in job.nodes() {
        job[node].kill();
        job[node].await_end();
    }
    let left: Vec<_> = fs::read_dir(job.plan.folder.path()).unwrap().collect();
    assert!(left.is_empty(), "{left:?}");
}
