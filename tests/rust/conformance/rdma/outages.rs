//! Queue pairs that fail in the middle of a job. Nothing may be lost or repeated.

use std::fs;

use super::{pair, rdma_tests, with_fault};
use crate::harness::Node::{self, Server, Worker};
use crate::harness::Transport::{Gpu, GpuDirectRdma, Rdma};
use crate::harness::{Job, Plan, can_change_user, cuda};

rdma_tests!(share_rdma_devices:
    a_failed_queue_pair_is_made_again,
    tcp_stands_in_for_as_long_as_packets_are_lost,
    tcp_stands_in_for_rails_that_keep_failing,
    a_reply_that_the_device_refuses_is_sent_again,
    an_ordinary_user_has_room_for_a_new_connection,
    the_connection_beside_the_rails_may_break,
    values_on_a_gpu_survive_a_break,
);

/// Without the cache, the arrays that are not pinned go through blocks.
fn adding(node: Node, fault: &str) -> Plan {
    with_fault(pair(Rdma, "adds_up_until_the_cue").set("PS_RDMA_CACHE_BYTES", 0), node, fault)
}

#[track_caller]
fn finish_once(mut job: Job, state: &str) -> Job {
    job[Worker(0)].await_line(&format!("the sums are right by {state}"));
    job[Worker(0)].cue();
    job.expect_success();
    job
}

fn a_failed_queue_pair_is_made_again() {
    for node in [Worker(0), Server(0)] {
        let job = finish_once(adding(node, "breaks").start(), "rdma after 2 ");
        job[node].expect_line(&["warning: ", "nothing was lost", "RDMA from ", "has failed: "]);
    }
}

fn tcp_stands_in_for_as_long_as_packets_are_lost() {
    // A short PS_PEER_TIMEOUT makes the device give a packet up soon.
    let job = adding(Worker(0), "outage").set("PS_PEER_TIMEOUT", 8).start();
    let outage = job.plan.folder.path().join("outage");
    job[Worker(0)].await_line("by rdma after 0 ");
    fs::write(&outage, "").unwrap();
    job[Worker(0)].await_line("by tcp after 1 ");
    fs::remove_file(outage).unwrap();
    let job = finish_once(job, "rdma after 2 ");
    for node in [Worker(0), Server(0)] {
        job[node].expect_line(&["warning: ", "until RDMA works again", "retry counter exceeded"]);
    }
}

fn tcp_stands_in_for_rails_that_keep_failing() {
    let job = finish_once(adding(Worker(0), "wrong_key").start(), "tcp after 3 ");
    job[Server(0)].expect_line(&["until RDMA works again", "keep failing"]);
    let names_status = |node| !job[node].lines_with("has failed: remote access error (status 10").is_empty();
    assert!(names_status(Server(0)) || !job[Worker(0)].lines_with("the device reports").is_empty());
}

fn a_reply_that_the_device_refuses_is_sent_again() {
    let mut job =
        with_fault(pair(Rdma, "is_answered_by_a_thread_that_never_polls"), Server(0), "no_sends").start();
    job.expect_success();
    job[Server(0)].expect_line(&["nothing was lost", "has failed: ibv_post_send"]);
}

fn an_ordinary_user_has_room_for_a_new_connection() {
    if can_change_user() {
        finish_once(adding(Server(0), "breaks").run_by(Worker(0), 9, 8 << 20).start(), "rdma after 2 ");
    }
}

const CUTS: &str = "cuts_the_connection_beside_its_rails";

fn the_connection_beside_the_rails_may_break() {
    pair(Rdma, CUTS).start().expect_success();
}

fn values_on_a_gpu_survive_a_break() {
    for transport in [Gpu(&Rdma)].into_iter().chain(cuda::has_double().then_some(GpuDirectRdma)) {
        pair(transport, CUTS).start().expect_success();
    }
}
