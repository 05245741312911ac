//! What fails a job, and what that means for each node, wherever it is at the time.
//!
//! A node whose call has taken the error exits with 0 here, and one whose `Finalize` has swallowed it with 1.

use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::{Job, Plan, Transport};

over_every_transport!(
    any_killed_node_fails_the_job,
    a_kill_in_mid_transfer_fails_the_job + gpu + central,
    a_frozen_worker_fails_the_job,
    a_frozen_server_fails_the_job,
    a_frozen_scheduler_fails_the_job,
    an_exit_with_another_status_fails_the_job,
    an_exit_that_skips_the_hooks_fails_the_job,
    an_exception_in_a_handler_aborts_and_is_named,
    an_exception_in_a_callback_aborts_and_is_named,
    a_pending_callback_ends_the_process_at_once,
    only_nodes_that_would_hang_are_ended_later,
    received_data_outlives_its_sender,
    a_failed_requests_buffers_are_left_alone + gpu,
);

const CRASH: &str = "was lost: its connection";
const PROOF: &str = "and its process has ended";

/// A job with a node in each blocking call: `Wait`, `Barrier` and `Finalize`.
pub fn blocked_plan(transport: Transport) -> Plan {
    let plan = Plan::new(transport, 2, 2, "withholds_replies");
    plan.cast(Worker(0), "waits_for_a_reply").cast(Worker(1), "waits_in_a_barrier")
}

/// How the nodes of `blocked_plan` exit when the job fails.
pub const BLOCKED_CODES: [(Node, i32); 5] =
    [(Worker(0), 0), (Worker(1), 0), (Server(0), 1), (Server(1), 1), (Scheduler, 1)];

fn blocked(plan: Plan) -> Job {
    let job = plan.start().joined();
    job[Server(0)].await_line("withholding");
    job
}

#[track_caller]
fn expect_blocked_nodes_to_blame(job: &mut Job, culprit: Node, why: &str) {
    let survivors: Vec<_> = BLOCKED_CODES.into_iter().filter(|&(node, _)| node != culprit).collect();
    job.expect_blame(&survivors, culprit, why);
    for (node, _) in survivors {
        if matches!(node, Worker(_)) {
            let thrown = job[node].await_line(" threw: the job has failed");
            assert!(thrown.contains(&job.pid_of(culprit)), "on {node}: {thrown}");
        } else {
            job[node].await_line("Finalize returned");
        }
    }
}

fn any_killed_node_fails_the_job(transport: Transport) {
    for victim in [Worker(0), Server(1), Scheduler] {
        let mut job = blocked(blocked_plan(transport));
        job[victim].kill();
        expect_blocked_nodes_to_blame(&mut job, victim, CRASH);
        // Beside RDMA, the end of a link can be news before the kernel's word is.
        assert!(transport.is_rdma() || job[Server(0)].errors()[0].contains(PROOF));
    }
}

fn a_kill_in_mid_transfer_fails_the_job(transport: Transport) {
    for (victim, survivor) in [(Server(0), (Worker(0), 0)), (Worker(0), (Server(0), 1))] {
        let mut job = Plan::new(transport, 1, 1, "streams_large_values").start().joined();
        job[Worker(0)].await_line("streaming");
        job[victim].kill();
        job.expect_blame(&[survivor, (Scheduler, 1)], victim, CRASH);
    }
}

fn expect_silence_to_fail_the_job(transport: Transport, victim: Node) {
    let mut job = blocked(blocked_plan(transport).set("PS_PEER_TIMEOUT", transport.peer_timeout_seconds()));
    job[victim].freeze();
    expect_blocked_nodes_to_blame(&mut job, victim, "(PS_PEER_TIMEOUT)");
}

fn a_frozen_worker_fails_the_job(transport: Transport) {
    expect_silence_to_fail_the_job(transport, Worker(1));
}

fn a_frozen_server_fails_the_job(transport: Transport) {
    expect_silence_to_fail_the_job(transport, Server(1));
}

fn a_frozen_scheduler_fails_the_job(transport: Transport) {
    expect_silence_to_fail_the_job(transport, Scheduler);
}

fn an_exit_with_another_status_fails_the_job(transport: Transport) {
    let mut job = blocked(blocked_plan(transport).cast(Worker(1), "exits_on_cue"));
    job[Worker(1)].cue();
    expect_blocked_nodes_to_blame(&mut job, Worker(1), "exited with status 3");
    job[Worker(1)].expect_exit(3);
}

fn an_exit_that_skips_the_hooks_fails_the_job(transport: Transport) {
    let mut job = blocked(blocked_plan(transport).cast(Worker(1), "exits_on_cue without_exit_hooks"));
    job[Worker(1)].cue();
    expect_blocked_nodes_to_blame(&mut job, Worker(1), CRASH);
}

fn an_exception_in_a_handler_aborts_and_is_named(transport: Transport) {
    let mut job = blocked(blocked_plan(transport).cast(Server(1), "fails_a_check_in_its_handler_on_cue"));
    job[Server(1)].cue();
    expect_blocked_nodes_to_blame(&mut job, Server(1), "the optimizer broke");
    assert_eq!(job[Server(1)].await_end().signal(), Some(libc::SIGABRT));
}

fn an_exception_in_a_callback_aborts_and_is_named(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "round_trips").cast(Worker(0), "throws_in_a_callback_on_cue");
    let mut job = plan.start().joined();
    job[Worker(0)].cue();
    job.expect_blame(&[(Server(0), 1), (Scheduler, 1)], Worker(0), "a callback threw: the callback broke");
    assert_eq!(job[Worker(0)].await_end().signal(), Some(libc::SIGABRT));
}

fn a_pending_callback_ends_the_process_at_once(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "withholds_replies").cast(Worker(0), "waits_for_a_callback");
    let mut job = blocked(plan);
    job[Server(0)].kill();
    job.expect_blame(&[(Worker(0), 1), (Scheduler, 1)], Server(0), CRASH);
}

/// One job has a node in each situation, since it has to outlast `PS_PEER_TIMEOUT`.
fn only_nodes_that_would_hang_are_ended_later(transport: Transport) {
    let (outside, outside_with_handler, in_finalize_with_handler) = (Server(0), Server(1), Server(2));
    let (taker, pending_with_handler, idle) = (Worker(0), Worker(1), Worker(2));
    let plan = Plan::new(transport, 3, 3, "waits_outside_the_library")
        .set("PS_PEER_TIMEOUT", transport.peer_timeout_seconds())
        .cast(outside_with_handler, "waits_outside_the_library with_error_handler")
        .cast(in_finalize_with_handler, "withholds_replies with_error_handler")
        .cast(taker, "takes_the_error_with_a_callback_pending")
        .cast(pending_with_handler, "waits_for_a_callback with_error_handler");
    let mut job = plan.start().joined();
    for line in ["withholding 1 from node 9", "withholding 0 from node 11"] {
        job[outside].await_line(line);
    }
    let failed = Instant::now();
    job[Scheduler].kill();

    job[taker].await_line("Wait threw");
    for node in [taker, outside] {
        job.expect_blame(&[(node, 1)], Scheduler, CRASH);
        assert!(failed.elapsed().as_secs() >= transport.peer_timeout_seconds(), "{node} was ended early");
    }

    // Were the others to be ended too, it would be about now.
    thread::sleep(Duration::from_millis(500));
    for node in [outside_with_handler, pending_with_handler, idle] {
        job[node].cue();
    }
    job.expect_blame(&[(idle, 1)], Scheduler, CRASH);
    job[idle].await_line("Finalize returned");
    for node in [outside_with_handler, in_finalize_with_handler, pending_with_handler] {
        job.expect_blame(&[(node, 0)], Scheduler, CRASH);
        assert_eq!(job[node].lines_with("handled: the job has failed: scheduler").len(), 1, "on {node}");
    }
}

fn received_data_outlives_its_sender(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "pushes_every_size");
    let mut job = plan.cast(Server(0), "checks_its_data_after_the_failure").start().joined();
    job[Worker(0)].await_line("pushed");
    job[Worker(0)].kill();
    job.expect_blame(&[(Server(0), 1)], Worker(0), CRASH);
    job[Server(0)].await_line("the data is intact");
}

fn a_failed_requests_buffers_are_left_alone(transport: Transport) {
    let mut job = Plan::new(transport, 1, 2, "reuses_the_buffers_of_failed_requests").start().joined();
    job[Server(0)].freeze();
    job[Worker(0)].cue();
    job[Worker(0)].await_line("sent everything");
    job[Server(1)].kill();
    job[Worker(0)].await_line("reused the buffers");
    job[Server(0)].thaw();
    job.expect_blame(&[(Server(0), 1)], Server(1), CRASH);
    job[Worker(0)].cue();
    job.expect_blame(&[(Worker(0), 0), (Scheduler, 1)], Server(1), CRASH);
}
