//! `pslite status --check`.

use pslite_rs::{Batch, Operation, Options, Pairs};

use super::{await_report, node, watch};
use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Plan, Process, eventually};
use crate::metrics::{metrics_of, value};
use crate::program::{ExpectError, lone_scheduler, plan_of, pslite_for, start_here};

const IMPATIENT: &str = "status --check --stall-after 1";

#[track_caller]
fn await_verdict(plan: &Plan, code: i32, text: &str) {
    eventually(&format!("the check says {text:?}"), || {
        let mut check = Process::start(&mut pslite_for(plan, IMPATIENT));
        check.await_end().code() == Some(code) && check.stdout().contains(text)
    });
}

/// Makes a push, and returns the worker that waits for it.
fn start_push(node: &pslite_rs::Node, callback: impl FnOnce() + Send + 'static) -> pslite_rs::Worker<u8> {
    let worker = pslite_rs::Worker::new(node, 0, 0).unwrap();
    let batch = Batch { keys: vec![7], vals: vec![1], lens: Vec::new() };
    worker.submit(Operation::Push, batch, Options::default(), |_, _| callback()).unwrap();
    worker
}

fn answer_pushes(node: &pslite_rs::Node) {
    let server = pslite_rs::Server::<u8>::new(node, 0).unwrap();
    server.set_handler(|request, responder| responder.respond(&request.origin(), Pairs::default()).unwrap());
}

#[test]
fn a_starting_job_passes_and_a_missing_one_does_not() {
    let plan = plan_of(2, 1);
    Process::run(&mut pslite_for(&plan, IMPATIENT), 1).expect_error(&["refused"]);
    let _scheduler = lone_scheduler(&plan);
    Process::run(&mut pslite_for(&plan, IMPATIENT), 0)
        .stdout()
        .expect_together(&["starting: ", "0 of 2 workers"]);
}

#[test]
fn a_running_job_passes_until_it_fails() {
    let plan = plan_of(1, 1);
    let nodes = start_here(&plan, [Scheduler, Server(0), Worker(0)]);
    assert_eq!(Process::run(&mut pslite_for(&plan, "status --check"), 0).stdout(), "running\n");
    nodes[2].fail("out of luck");
    await_verdict(&plan, 3, "out of luck");
}

#[test]
fn an_unanswered_request_is_a_stall_from_the_threshold_on() {
    let job = plan_of(1, 2)
        .cast(Server(1), "withholds_replies")
        .cast(Worker(0), "waits_for_a_reply")
        .start()
        .joined();
    await_verdict(&job.plan, 4, "worker 0 waits for server 1: the push");
    Process::run(&mut pslite_for(&job.plan, "status --check"), 0);
    assert!(value(&metrics_of(&job.plan), "pslite_job_stall_seconds") >= 1.0);
}

#[test]
fn a_callback_that_does_not_return_is_a_stall() {
    let plan = plan_of(1, 1);
    let nodes = start_here(&plan, [Scheduler, Server(0), Worker(0)]);
    answer_pushes(&nodes[1]);
    let _worker;
    // Dropped first, which ends the callback that the worker's drop waits for.
    let (_hold, held) = std::sync::mpsc::channel::<()>();
    _worker = start_push(&nodes[2], move || _ = held.recv());
    await_verdict(&plan, 4, "on worker 0, a callback");
}

#[test]
fn a_frozen_node_is_a_stall_until_it_thaws() {
    let job = plan_of(1, 1).cast(Worker(0), "round_trips_on_cue").start().joined();
    job[Server(0)].freeze();
    await_verdict(&job.plan, 4, "server 0 is silent");
    job[Server(0)].thaw();
    await_verdict(&job.plan, 0, "running");
}

#[test]
fn a_barrier_is_a_stall_only_while_no_message_moves() {
    let plan = plan_of(2, 1).cast(Worker(1), "waits_in_a_barrier");
    let _waiter = plan.spawn(Worker(1));
    let nodes = start_here(&plan, [Scheduler, Server(0), Worker(0)]);
    std::thread::scope(|scope| {
        nodes.iter().for_each(|node| _ = scope.spawn(|| node.barrier(pslite_rs::Group::ALL).unwrap()))
    });
    await_verdict(&plan, 4, "worker 1 waits for worker 0: the barrier of workers");
    answer_pushes(&nodes[1]);
    let worker = pslite_rs::Worker::<u8>::new(&nodes[2], 0, 0).unwrap();
    eventually("the job is no longer stalled", || {
        worker.push(Pairs::new(&[7], &[1]), Options::default()).unwrap();
        Process::start(&mut pslite_for(&plan, IMPATIENT)).await_end().success()
    });
    // Else the end of the other process could fail the job while this one exits, which would change its status.
    nodes.iter().rev().for_each(|node| node.leave().unwrap());
}

#[test]
fn the_wait_for_a_replacement_is_no_stall_even_once_it_has_come() {
    let plan = plan_of(1, 1).set("PS_RECOVERY_TIMEOUT", 0);
    let nodes = start_here(&plan, [Scheduler, Server(0), Worker(0)]);
    let _worker = start_push(&nodes[2], || ());
    nodes[1].die("out of luck");
    await_report(&watch(&plan), |status| {
        node(status, "server 0")["state"] == "dead" && status["waits"][0]["kind"] == "request"
    });
    Process::run(&mut pslite_for(&plan, IMPATIENT), 0).stdout().expect("running: waiting for a replacement");
    assert_eq!(value(&metrics_of(&plan), "pslite_job_vacancies"), 1.0);

    let _replacement = start_here(&plan, [Server(0)]);
    let (uptime, mut metrics) = (r#"pslite_node_uptime_seconds{role="server",rank="0"}"#, String::new());
    eventually("the replacement reports", || {
        metrics = metrics_of(&plan);
        metrics.contains(uptime)
    });
    assert!(value(&metrics, "pslite_job_stall_seconds") <= value(&metrics, uptime), "{metrics}");
}
