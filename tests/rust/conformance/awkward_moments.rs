//! Starting and leaving while something else is under way. Races get several tries.

use std::thread;
use std::time::Duration;

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Plan, Transport};

over_every_transport!(
    a_start_that_timed_out_has_no_hold_on_the_next,
    a_callback_may_be_pending_at_finalize,
    a_command_to_a_leaving_node_fails_only_itself,
    a_handler_may_finalize,
    a_signal_handler_may_exit,
    other_threads_do_not_turn_an_exit_into_an_abort,
);

/// How often a race is tried. Over RDMA only once, since a job takes a second in the virtual machine.
fn tries(transport: Transport) -> usize {
    if transport.is_rdma() { 1 } else { 5 }
}

fn a_start_that_timed_out_has_no_hold_on_the_next(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "round_trips_on_cue")
        .set("PS_PEER_TIMEOUT", transport.peer_timeout_seconds())
        .cast(Server(0), "starts_again_after_a_timeout")
        .set_on(Server(0), "PS_START_TIMEOUT", 0.2);
    let mut job = plan.without(Scheduler).start();
    job[Server(0)].await_line("trying again");
    job.add(Scheduler);
    // A failed server that is outside any call is ended after this long.
    thread::sleep(Duration::from_secs(transport.peer_timeout_seconds() + 1));
    job[Worker(0)].cue();
    job.expect_exit(0);
}

fn a_callback_may_be_pending_at_finalize(transport: Transport) {
    for _ in 0..tries(transport) {
        let plan = Plan::new(transport, 1, 1, "withholds_replies");
        plan.cast(Worker(0), "finalizes_with_a_callback_pending").start().expect_success();
    }
}

fn a_command_to_a_leaving_node_fails_only_itself(transport: Transport) {
    for _ in 0..tries(transport) {
        let plan = Plan::new(transport, 2, 1, "round_trips").cast(Worker(1), "leaves finalize");
        plan.cast(Worker(0), "commands_worker_1_until_it_has_left").start().expect_success();
    }
}

fn a_handler_may_finalize(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "pushes_once");
    plan.cast(Server(0), "finalizes_in_its_handler").start().expect_success();
}

fn a_signal_handler_may_exit(transport: Transport) {
    for _ in 0..tries(transport) {
        let plan = Plan::new(transport, 1, 1, "withholds_replies");
        plan.cast(Worker(0), "exits_in_a_signal_handler").start().expect_success();
    }
}

#[test]
fn an_exit_on_top_of_a_write_fails_the_job_and_does_not_hang() {
    let transport = Transport::ShmRing;
    let plan = Plan::new(transport, 1, 1, "withholds_replies")
        .set("PS_PEER_TIMEOUT", transport.peer_timeout_seconds());
    let mut job = plan.cast(Worker(0), "exits_in_a_signal_handler_in_the_middle_of_a_write").start();
    job.expect_blame(&[(Worker(0), 1), (Server(0), 1)], Worker(0), "in the middle of a transfer");
}

#[test]
fn an_exit_on_top_of_a_read_fails_the_job_and_does_not_hang() {
    for status in [0, 3] {
        let case = format!("exits_in_a_signal_handler_in_the_middle_of_a_read {status}");
        let mut job = Plan::new(Transport::ShmRing, 1, 1, &case).start();
        // There is no status if the I/O thread has met the fault.
        if let Some(status) = job[Worker(0)].await_end().code() {
            assert_eq!(status, 1);
            job[Worker(0)].expect_line(&["error", "in the middle of receiving"]);
        }
        job[Server(0)].expect_exit(1);
    }
}

#[test]
fn an_exit_on_an_io_thread_fails_the_job_and_does_not_hang() {
    for transport in [Transport::ShmRing, Transport::Tcp, Transport::Zmq] {
        for status in [0, 3] {
            let case = format!("exits_in_a_signal_handler_on_an_io_thread {status}");
            let mut job = Plan::new(transport, 1, 1, &case).start();
            job[Worker(0)].expect_exit(1);
            job[Worker(0)].expect_line(&["error", "in the middle of receiving"]);
            job[Server(0)].expect_exit(1);
        }
    }
}

#[test]
fn a_c_request_lets_go_of_its_inputs_before_its_context() {
    Plan::new(Transport::Tcp, 1, 1, "a_c_request_lets_go_of_its_inputs_before_its_context")
        .start()
        .expect_exit(0);
}

#[test]
fn a_c_node_goes_while_the_call_that_has_freed_it_runs_on() {
    for case in ["a_c_node_is_freed_by_its_callback", "a_c_node_is_freed_by_its_handler"] {
        Plan::new(Transport::Tcp, 1, 1, case).start().expect_exit(0);
    }
}

#[test]
fn a_worker_does_not_wait_for_the_handler_beside_it_that_has_called_exit() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "withholds_replies").without(Server(0));
    let mut job = plan.cast(Worker(0), "a_joint_process_exits_in_its_handler_with_pushes_queued").start();
    job[Worker(0)].expect_exit(0);
}

fn other_threads_do_not_turn_an_exit_into_an_abort(transport: Transport) {
    for status in [0, 3].repeat(tries(transport)) {
        let case = format!("exits_while_other_threads_make_requests {status}");
        let mut job = Plan::new(transport, 1, 1, "withholds_replies").cast(Worker(0), &case).start();
        job[Worker(0)].expect_exit(status);
    }
}

#[test]
fn a_handler_does_not_turn_an_exit_into_an_abort() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "pushes_once");
    plan.cast(Server(0), "exits_while_its_handler_makes_requests").start().expect_success();
}

#[test]
fn an_earlier_jobs_error_does_not_hide_the_next_failure() {
    let plan = || Plan::new(Transport::Tcp, 1, 1, "round_trips");
    let mut second = plan().without(Worker(0)).start();
    let case = format!("uses_a_worker_of_a_failed_job_in_the_next {}", second.plan.root.port());
    let mut first = plan().cast(Worker(0), &case).start().joined();
    first[Server(0)].kill();
    first[Scheduler].await_line("the job has failed");
    first[Worker(0)].cue();
    first[Worker(0)].await_line("used the old worker");
    second[Server(0)].kill();
    first[Worker(0)].expect_exit(1);
}

#[test]
fn a_link_that_cannot_be_made_ends_every_start() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "fails_to_start").set_on(Worker(0), "PS_TRANSPORT", "shm");
    let codes = [(Worker(0), 0), (Server(0), 0), (Scheduler, 0)];
    plan.start().expect_failure(&codes, &["cannot link to server 0", "PS_TRANSPORT"]);
}

/// The ring is left out: it copies in user space, where a freed array is a crash.
#[test]
fn an_array_that_is_freed_too_early_is_suspected() {
    let test = |transport| {
        let plan = Plan::new(transport, 1, 1, "withholds_replies");
        let mut job = plan.cast(Worker(0), "pushes_memory_that_is_gone").start().joined();
        job[Worker(0)].cue();
        job.expect_failure(&[(Worker(0), 0), (Server(0), 1), (Scheduler, 1)], &["freed"]);
    };
    Transport::Tcp.run(test);
    Transport::ShmDirect.run(test);
}
