//! Many threads, many app objects, and senders that are faster than their receivers.

use std::thread;
use std::time::Duration;

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Job, Plan, Transport, can_change_user};

const FULL_QUEUE: &str = "warning: unsent messages keep more than PS_SEND_QUEUE_BYTES=4194304 alive";

macro_rules! over_tcp_and_shm {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            test_over!($test: tcp Tcp, shm_direct ShmDirect);
        }
    )+};
}

over_every_transport!(
    deleted_workers_leave_nothing_behind,
    a_late_reply_to_a_deleted_worker_misses_its_successor,
    a_slow_handler_slows_the_pusher,
    pushes_that_are_never_answered_let_go_of_their_values,
    a_leaver_waits_for_a_slow_server,
    no_deleter_runs_on_the_control_thread,
);

// The transport makes no difference to these, or the emulated one would take too long.
over_tcp_and_shm!(
    a_finished_request_wakes_only_its_own_waiter,
    queued_small_requests_take_little_memory_and_give_it_back,
    sleeping_handler_threads_keep_no_credit,
    a_full_queue_never_waits_for_the_peers_program,
    requests_for_a_missing_app_are_kept_up_to_a_limit,
    a_leaver_outlasts_a_pause_of_the_whole_job,
    a_leaver_that_cannot_send_its_requests_fails_the_job,
);

fn pair(transport: Transport, case: &str) -> Plan {
    Plan::new(transport, 1, 1, case).set("PS_SEND_QUEUE_BYTES", "4 MiB")
}

fn a_finished_request_wakes_only_its_own_waiter(transport: Transport) {
    pair(transport, "a_finished_request_wakes_only_its_own_waiter").start().expect_success();
}

fn queued_small_requests_take_little_memory_and_give_it_back(transport: Transport) {
    Plan::new(transport, 1, 1, "queued_small_requests_take_little_memory_and_give_it_back")
        .start()
        .expect_success();
}

fn sleeping_handler_threads_keep_no_credit(transport: Transport) {
    Plan::new(transport, 1, 1, "sleeping_handler_threads_keep_no_credit").start().expect_success();
}

fn deleted_workers_leave_nothing_behind(transport: Transport) {
    pair(transport, "deleted_workers_leave_nothing_behind").start().expect_success();
}

fn a_late_reply_to_a_deleted_worker_misses_its_successor(transport: Transport) {
    pair(transport, "a_late_reply_to_a_deleted_worker_misses_its_successor").start().expect_success();
}

fn a_slow_handler_slows_the_pusher(transport: Transport) {
    if !transport.lacks("credit, so only its link slows a sender") {
        pair(transport, "pushes_keep_pace_with_their_receiver slow_handler").start().expect_success();
    }
}

fn pushes_that_are_never_answered_let_go_of_their_values(transport: Transport) {
    pair(transport, "pushes_that_are_never_answered_let_go_of_their_values").start().expect_success();
}

fn a_full_queue_never_waits_for_the_peers_program(transport: Transport) {
    let reasons = [
        ("plain", Some("it has taken none of them")),
        ("callback", Some("callbacks never wait")),
        ("priorities", Some("a higher priority")),
        ("views", None),
    ];
    for (variant, reason) in reasons {
        let mut job =
            pair(transport, &format!("a_full_queue_never_waits_for_the_peers_program {variant}")).start();
        job.expect_success();
        assert_eq!(
            job[Worker(0)].lines_with(FULL_QUEUE).len(),
            usize::from(reason.is_some()),
            "in {variant}"
        );
        if let Some(reason) = reason {
            job[Worker(0)].expect_line(&[FULL_QUEUE, "to server 0", reason]);
        }
    }
}

fn requests_for_a_missing_app_are_kept_up_to_a_limit(transport: Transport) {
    for variant in ["late", "never"] {
        let plan = Plan::new(
            transport,
            1,
            1,
            &format!("requests_for_a_missing_app_are_kept_up_to_a_limit {variant}"),
        );
        let mut job = plan.set("PS_UNCLAIMED_BYTES", "2 MiB").start();
        job.expect_success();
        let warnings = job[Server(0)].lines_with("it leaves with 8 requests that no handler has seen");
        assert_eq!(warnings.len(), usize::from(variant == "never"));
    }
}

/// A job whose worker is leaving, and whose server's handler waits for a cue.
fn with_leaver(transport: Transport, variant: &str) -> Job {
    let plan = Plan::new(transport, 1, 1, &format!("a_leaver_waits_for_a_slow_server {variant}"));
    let job = plan.set("PS_PEER_TIMEOUT", transport.peer_timeout_seconds()).start();
    job[Worker(0)].await_line("leaving");
    job
}

fn outlast_peer_timeout(transport: Transport) {
    thread::sleep(Duration::from_secs(transport.peer_timeout_seconds() + 1));
}

fn a_leaver_waits_for_a_slow_server(transport: Transport) {
    let jobs = ["finalize", "exit"].map(|ending| with_leaver(transport, ending));
    outlast_peer_timeout(transport);
    for mut job in jobs {
        job[Server(0)].cue();
        job.expect_success();
    }
}

fn a_leaver_outlasts_a_pause_of_the_whole_job(transport: Transport) {
    let mut job = with_leaver(transport, "finalize");
    job.nodes().into_iter().for_each(|node| job[node].freeze());
    outlast_peer_timeout(transport);
    job.nodes().into_iter().for_each(|node| job[node].thaw());
    job[Server(0)].cue();
    job.expect_success();
}

fn a_leaver_that_cannot_send_its_requests_fails_the_job(transport: Transport) {
    let mut job = with_leaver(transport, "abandoned");
    job.expect_failure(&[(Worker(0), 1), (Scheduler, 1)], &["requests still to send to server 0"]);
}

fn no_deleter_runs_on_the_control_thread(transport: Transport) {
    let job = pair(transport, "no_deleter_runs_on_the_control_thread").start();
    assert_ne!(job[Worker(0)].await_line("the deleter runs on "), "the deleter runs on ps-control");
}

mod large_values_go_on_when_memory_can_no_longer_be_read {
    use super::*;

    fn expect_fallback(plan: Plan) {
        let mut job = plan.start();
        job.expect_success();
        assert_eq!(job[Worker(0)].lines_with("can no longer read this process's memory").len(), 1);
    }

    #[test]
    fn since_the_main_thread_has_ended() {
        Transport::ShmDirect.run(|transport| {
            expect_fallback(pair(
                transport,
                "large_values_go_on_when_memory_can_no_longer_be_read main_thread",
            ))
        });
    }

    #[test]
    fn since_the_reader_has_become_another_user() {
        if can_change_user() {
            Transport::ShmDirect.run(|transport| {
                expect_fallback(pair(transport, "large_values_go_on_when_memory_can_no_longer_be_read user"))
            });
        }
    }
}
