//! A node that leaves in order, by `Finalize` without the barrier or by `exit(0)`, fails only what needs it.
//! A node of the C API that is not finalized ends as its process's status says.

use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::{Job, Plan, Transport};

over_every_transport!(
    the_others_carry_on_without_a_worker,
    the_others_carry_on_without_a_server + gpu,
    the_others_carry_on_without_the_scheduler,
    servers_do_not_linger_after_the_last_worker,
    what_a_leaver_has_queued_is_delivered + gpu,
    a_c_node_leaves_in_order_with_status_0,
    a_c_node_fails_the_job_with_another_status,
);

const ENDINGS: [&str; 2] = ["finalize", "exit"];

fn the_others_carry_on_without_a_worker(transport: Transport) {
    for ending in ENDINGS {
        let plan = Plan::new(transport, 2, 1, "round_trips").cast(Worker(0), "carries_on_without_worker_1");
        let mut job = plan.cast(Worker(1), &format!("leaves {ending}")).start();
        job[Worker(1)].expect_exit(0);
        job[Worker(0)].cue();
        job.expect_success();
    }
}

fn the_others_carry_on_without_a_server(transport: Transport) {
    for ending in ENDINGS {
        let plan = Plan::new(transport, 1, 2, "round_trips").cast(Worker(0), "carries_on_without_server_1");
        plan.cast(Server(1), &format!("leaves_without_answering {ending}")).start().expect_success();
    }
}

fn the_others_carry_on_without_the_scheduler(transport: Transport) {
    for ending in ENDINGS {
        let plan = Plan::new(transport, 1, 1, "round_trips_on_cue");
        let mut job = plan.cast(Scheduler, &format!("leaves {ending}")).start();
        job[Scheduler].expect_exit(0);
        job[Worker(0)].cue();
        job.expect_success();
    }
}

fn servers_do_not_linger_after_the_last_worker(transport: Transport) {
    let plan = Plan::new(transport, 2, 2, "round_trips");
    plan.cast(Worker(0), "leaves finalize").cast(Worker(1), "leaves exit").start().expect_success();
}

fn what_a_leaver_has_queued_is_delivered(transport: Transport) {
    for ending in ENDINGS {
        let plan = Plan::new(transport, 1, 1, "round_trips").cast(Server(0), "expects_the_leavers_push");
        plan.cast(Worker(0), &format!("pushes_and_leaves_without_waiting {ending}")).start().expect_success();
    }
}

/// One node runs `case`, and the others are in `Finalize` or on their way there.
fn with_a_c_node(plan: Plan, node: Node, case: &str) -> Job {
    let job = plan.cast(node, case).start();
    job.await_all("joined");
    job[node].cue();
    job
}

fn finalizing(transport: Transport) -> Plan {
    Plan::new(transport, 1, 1, "withholds_replies")
}

fn a_c_node_leaves_in_order_with_status_0(transport: Transport) {
    for case in ["a_c_node_exits 0", "a_c_node_is_freed_and_exits 0"] {
        with_a_c_node(finalizing(transport), Worker(0), case).expect_no_failure();
    }
    let plan = finalizing(transport).cast(Server(0), "expects_the_leavers_push");
    with_a_c_node(plan, Worker(0), "a_c_node_pushes_and_exits_without_waiting").expect_no_failure();
}

fn a_c_node_fails_the_job_with_another_status(transport: Transport) {
    for case in ["a_c_node_exits 3", "a_c_node_is_freed_and_exits 3"] {
        let mut job = with_a_c_node(finalizing(transport), Worker(0), case);
        job.expect_blame(&[(Server(0), 1), (Scheduler, 1)], Worker(0), "exited with status 3");
        job[Worker(0)].expect_exit(3);
    }
}

#[test]
fn the_exit_of_a_c_server_or_scheduler_counts_too() {
    for (node, other) in [(Server(0), Scheduler), (Scheduler, Server(0))] {
        with_a_c_node(finalizing(Transport::Tcp), node, "a_c_node_is_freed_and_exits 0").expect_no_failure();
        let mut job = with_a_c_node(finalizing(Transport::Tcp), node, "a_c_node_is_freed_and_exits 3");
        job.expect_blame(&[(Worker(0), 1), (other, 1)], node, "exited with status 3");
    }
}

#[test]
fn a_freed_worker_whose_process_goes_on_fails_the_job_and_says_what_to_call() {
    let plan = finalizing(Transport::Tcp).set("PS_PEER_TIMEOUT", Transport::Tcp.peer_timeout_seconds());
    let mut job = with_a_c_node(plan, Worker(0), "a_c_node_is_freed_and_exits never");
    job[Worker(0)].await_line("fails the job unless its process exits with 0");
    job.expect_blame(&[(Server(0), 1), (Scheduler, 1)], Worker(0), "pslite_node_finalize");
}

#[test]
fn a_c_node_is_not_ended_before_the_programs_exit_hooks_or_by_a_childs_exit() {
    for case in ["a_c_node_is_finalized_by_an_exit_hook", "a_c_node_outlives_its_forked_children"] {
        with_a_c_node(finalizing(Transport::Tcp), Worker(0), case).expect_no_failure();
    }
}

#[test]
fn a_freed_c_server_has_let_go_of_its_replies() {
    for transport in [Transport::Tcp, Transport::ShmRing] {
        let plan = finalizing(transport).cast(Worker(0), "pulls_from_the_c_server");
        with_a_c_node(plan, Server(0), "a_c_server_is_freed_with_a_reply_queued").expect_no_failure();
    }
}

#[test]
fn a_freed_worker_is_not_given_up_while_its_process_exits() {
    let mut job = with_a_c_node(finalizing(Transport::Tcp), Worker(0), "a_freed_c_node_has_a_slow_exit");
    job[Worker(0)].expect_exit(0);
    assert_eq!(job[Worker(0)].lines_with("was dropped without being finalized"), [""; 0]);
    job.expect_no_failure();
}
