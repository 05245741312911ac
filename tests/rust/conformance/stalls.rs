//! No wait is silent: each is reported with what it waits for, from whom, for how long, and what to check.

use std::thread;
use std::time::Duration;

use crate::failures::{BLOCKED_CODES, blocked_plan};
use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::{PEER_TIMEOUT_SECONDS, Plan, Transport};

over_every_transport!(
    an_unanswered_request_is_reported,
    a_missing_server_object_or_handler_is_reported,
    a_long_handler_is_reported_and_is_no_death,
    an_incomplete_barrier_is_reported,
    the_stall_timeout_fails_a_request,
    the_stall_timeout_fails_a_barrier,
    nodes_that_wait_for_each_other_in_barriers_fail_the_job,
);

const SOON: f64 = 0.2;

fn an_unanswered_request_is_reported(transport: Transport) {
    let plan = Plan::new(transport, 1, 2, "round_trips").set("PS_STALL_WARNING", SOON);
    let job = plan.cast(Worker(0), "waits_for_a_reply").cast(Server(1), "withholds_replies").start().joined();
    // An earlier report may have come before server 0 had answered.
    let texts = [" s for server 1 (host ", "warning: the push of 2 keys from 5", "calls Response"];
    job[Worker(0)].expect_line(&[&texts[..], &[&job.pid_of(Server(1))]].concat());
}

fn a_missing_server_object_or_handler_is_reported(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "round_trips").set("PS_STALL_WARNING", SOON);
    let mut job = plan.cast(Server(0), "makes_its_server_and_then_its_handler_on_cues").start();
    for lack in ["which does not exist on this node", "which has no request handler"] {
        job[Server(0)].expect_line(&[lack, "warning: a request from worker 0 has waited", "app 0"]);
        job[Server(0)].cue();
    }
    job.expect_success();
}

fn a_long_handler_is_reported_and_is_no_death(transport: Transport) {
    let mut job = Plan::new(transport, 1, 1, "round_trips")
        .set("PS_PEER_TIMEOUT", transport.peer_timeout_seconds())
        .set("PS_STALL_WARNING", transport.peer_timeout_seconds() + 1)
        .cast(Server(0), "blocks_in_its_handler_until_the_cue")
        .start();
    job[Server(0)].expect_line(&["warning: a handler of app 0", "has been running for"]);
    job[Server(0)].cue();
    job.expect_success();
}

fn an_incomplete_barrier_is_reported(transport: Transport) {
    let plan = Plan::new(transport, 2, 1, "enters_a_barrier_of_workers").set("PS_STALL_WARNING", SOON);
    let mut job = plan.cast(Worker(1), "enters_a_barrier_of_workers on_cue").start().joined();
    let texts =
        ["arrived: worker 0. Check", "warning: the barrier of", "for worker 1 (", &job.pid_of(Worker(1))];
    job[Worker(0)].expect_line(&texts);
    job[Worker(1)].cue();
    job.expect_success();
}

fn the_stall_timeout_fails_a_request(transport: Transport) {
    let plan = blocked_plan(transport).set_on(Worker(0), "PS_STALL_TIMEOUT", 2);
    let texts = ["PS_STALL_TIMEOUT has passed on worker 0", "the push of 2 keys from 5", "for server 0 ("];
    plan.start().joined().expect_failure(&BLOCKED_CODES, &texts);
}

fn the_stall_timeout_fails_a_barrier(transport: Transport) {
    let plan = blocked_plan(transport).set_on(Worker(1), "PS_STALL_TIMEOUT", 2);
    let texts = ["PS_STALL_TIMEOUT has passed: the barrier of", "for worker 0 (", "arrived: worker 1"];
    plan.start().joined().expect_failure(&BLOCKED_CODES, &texts);
}

fn expect_to_be_listed_as_dead_while_frozen(frozen: Node, id: u32, watcher: Node) {
    let plan = Plan::new(Transport::Tcp, 1, 1, "withholds_replies");
    let mut job = plan.cast(watcher, &format!("lists_dead_nodes {id}")).start().joined();
    job[watcher].await_line("all are alive");
    job[frozen].freeze();
    job[watcher].await_line("found it silent");
    job[frozen].thaw();
    job.expect_success();
}

#[test]
fn the_scheduler_lists_a_silent_server_as_dead() {
    expect_to_be_listed_as_dead_while_frozen(Server(0), 8, Scheduler);
}

#[test]
fn a_worker_lists_a_silent_scheduler_as_dead() {
    expect_to_be_listed_as_dead_while_frozen(Scheduler, 1, Worker(0));
}

/// The scheduler judges a standstill from heartbeats alone, and it takes ten times `PS_PEER_TIMEOUT`. So
/// each place for worker 1 to rest in gets one transport, and both jobs run at once.
#[test]
fn a_standstill_is_reported_and_then_fails_the_job() {
    let parts = [
        (Transport::Tcp, "leaves exit", "has left", None),
        (Transport::ShmRing, "withholds_replies", "is in Finalize", Some(1)),
    ];
    let jobs = parts.map(|(transport, case, place, code)| {
        let plan =
            blocked_plan(transport).set("PS_PEER_TIMEOUT", PEER_TIMEOUT_SECONDS).set("PS_STALL_WARNING", 1);
        (plan.cast(Worker(1), case).start().joined(), place, code)
    });
    for (mut job, place, code) in jobs {
        let resting = format!("{} {place}", job.pid_of(Worker(1)));
        job[Worker(0)].expect_line(&["nothing has moved", "warning: worker 1 (", &resting, "by worker 0"]);
        let others = BLOCKED_CODES.into_iter().filter(|&(node, _)| node != Worker(1));
        let codes: Vec<_> = others.chain(code.map(|code| (Worker(1), code))).collect();
        job.expect_blame(&codes, Worker(1), &resting);
    }
}

/// This watches for the report of a standstill, which has the conditions of the job's failure and comes sooner.
#[test]
fn there_is_no_standstill_until_a_worker_waits_and_the_server_rests() {
    const REPORT: &str = "nothing has moved";
    let plan = || Plan::new(Transport::Tcp, 2, 1, "withholds_replies").set("PS_STALL_WARNING", 2);
    let working = |how| {
        let plan = plan().cast(Server(0), &format!("works_at_an_answer_until_the_cue {how}"));
        let job = plan.cast(Worker(0), "waits_for_a_reply").start().joined();
        job[Server(0)].await_line("working");
        (job, Server(0))
    };
    let unawaited = plan().cast(Worker(0), "pushes_and_waits_only_on_cue").start().joined();
    let mut jobs = [working("computing"), working("writing"), (unawaited, Worker(0))];
    thread::sleep(Duration::from_secs(5));
    for (job, node) in &mut jobs {
        assert_eq!(job[Worker(0)].lines_with(REPORT), [""; 0]);
        job[*node].cue();
    }
    jobs.iter().for_each(|(job, _)| drop(job[Worker(0)].await_line(REPORT)));
}

fn nodes_that_wait_for_each_other_in_barriers_fail_the_job(transport: Transport) {
    let plan = Plan::new(transport, 2, 1, "withholds_replies").cast(Worker(0), "waits_in_a_barrier");
    // The scheduler's heartbeats set everyone's, and so how soon the proof is there.
    let plan = plan.set_on(Scheduler, "PS_STALL_WARNING", 1);
    let mut job = plan.cast(Worker(1), "finalizes_beside_sleeping_threads").start().joined();
    let steps = [
        format!("{} waits in the barrier of workers for worker 1", job.pid_of(Worker(0))),
        format!("{} waits in Finalize for worker 0", job.pid_of(Worker(1))),
    ];
    job.expect_failure(
        &[(Worker(0), 0), (Worker(1), 1), (Server(0), 1), (Scheduler, 1)],
        &[&steps[0], &steps[1]],
    );
}

/// The server has a handler, so this is a deadlock only because nobody is left to send it anything.
#[test]
fn a_cycle_through_a_server_fails_a_job_that_sleeps_as_a_whole() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "withholds_replies").set_on(Scheduler, "PS_STALL_WARNING", 1);
    let mut job = plan.cast(Worker(0), "enters_a_barrier_of_workers_and_servers").start().joined();
    let step = format!("{} waits in Finalize for worker 0", job.pid_of(Server(0)));
    job.expect_failure(&[(Worker(0), 0), (Server(0), 1), (Scheduler, 1)], &[&step]);
}

#[test]
fn a_cycle_of_barriers_that_another_thread_ends_is_no_failure() {
    let plan = Plan::new(Transport::Tcp, 2, 1, "enters_a_barrier_of_workers").set_on(
        Scheduler,
        "PS_STALL_WARNING",
        1,
    );
    plan.cast(Worker(1), "enters_the_barrier_of_workers_from_beside_finalize").start().expect_success();
}

#[test]
fn a_report_names_a_silent_server_and_not_its_handler() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "round_trips_on_cue").set("PS_STALL_WARNING", 1);
    let mut job = plan.start().joined();
    job[Server(0)].freeze();
    job[Worker(0)].cue();
    let report = job[Worker(0)].await_line("Nothing has been heard from server 0 (");
    assert!(!report.contains("Response"), "{report}");
    job[Server(0)].thaw();
    job.expect_success();
}

#[test]
fn a_worker_with_fewer_batches_is_named_with_the_key() {
    let plan = Plan::new(Transport::Tcp, 3, 1, "trains_in_step 3").cast(Worker(1), "trains_in_step 2");
    let job = plan.set("PS_STALL_WARNING", SOON).start();
    for node in [Worker(0), Worker(2)] {
        let arrivals = "At key 102 have arrived: worker 0, worker 2; not arrived: worker 1 (";
        let absent = format!("{}, which is in Finalize", job.pid_of(Worker(1)));
        job[node].expect_line(&[&absent, "warning: the push of key 102", arrivals]);
    }
}

#[test]
fn a_program_sees_its_pending_requests() {
    Plan::new(Transport::Tcp, 1, 1, "sees_its_pending_requests").start().expect_success();
}

#[test]
fn a_start_that_lacks_a_node_is_reported_and_then_goes_on() {
    let plan = Plan::new(Transport::Tcp, 3, 1, "round_trips").set("DMLC_WORKER_ID", 1);
    let mut job = plan.without(Worker(2)).without(Server(0)).start();
    let worker = format!("pid {}, DMLC_WORKER_ID=1)", job[Worker(0)].pid());
    for node in job.nodes() {
        let counts = ["warning: waiting to start for", "2 of 3 workers and 0 of 1 servers", &worker];
        let ids = ["DMLC_WORKER_ID is missing: 0, 2", "DMLC_WORKER_ID is repeated: (", "Check that"];
        job[node].expect_line(&[counts, ids].concat());
    }
    job.add(Worker(2));
    job.add(Server(0));
    job.expect_success();
}

#[test]
fn the_start_timeout_names_what_is_missing() {
    let plan =
        Plan::new(Transport::Tcp, 1, 2, "says_why_it_cannot_start").without(Server(1)).without(Worker(0));
    let mut job = plan.set_on(Scheduler, "PS_VERBOSE", 1).set_on(Worker(0), "PS_START_TIMEOUT", 2).start();
    job[Scheduler].await_line("asks to join");
    job.add(Worker(0));
    job.expect_failure(
        &[(Worker(0), 0)],
        &["this node cannot go on", "(PS_START_TIMEOUT)", "1 of 2 servers", &job.pid_of(Server(0))],
    );
    job[Worker(0)].expect_line(&["Start threw", "1 of 2 servers"]);
}

#[test]
fn the_start_timeout_names_a_scheduler_that_does_not_answer() {
    let plan = Plan::new(Transport::Tcp, 1, 0, "says_why_it_cannot_start").without(Scheduler);
    let mut job = plan.set("PS_START_TIMEOUT", SOON).start();
    let root = format!("DMLC_PS_ROOT_URI=127.0.0.1 DMLC_PS_ROOT_PORT={}", job.plan.root.port());
    job.expect_failure(&[(Worker(0), 0)], &["no scheduler answers", &root]);
}
