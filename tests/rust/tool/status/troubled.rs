//! Jobs that are stuck, or have lost a node or a connection.

use std::net::SocketAddr;

use nix::sys::socket::{Shutdown, SockaddrIn, getpeername, shutdown};
use pslite_rs::{Batch, Operation, Options, Route};
use serde_json::{Value, json};

use super::{await_report, items, node, text_of, watch};
use crate::harness::Node::{Scheduler, Server, Worker};
use crate::program::{plan_of, start_here};

fn has_holdup(status: &Value, name: &str, reason: &str) -> bool {
    let fits = |holdup: &Value| {
        holdup["nodes"] == json!([name]) && holdup["reason"].as_str().unwrap().contains(reason)
    };
    items(&status["holdups"]).iter().any(fits)
}

#[test]
fn a_stuck_job_shows_who_waits_for_whom() {
    let plan = plan_of(3, 2).cast(Server(1), "withholds_replies").cast(Worker(0), "waits_for_a_reply");
    let job =
        plan.cast(Worker(1), "waits_in_a_barrier").cast(Worker(2), "round_trips_on_cue").start().joined();
    let status = await_report(&watch(&job.plan), |status| items(&status["waits"]).len() == 2);
    let wait = |kind| items(&status["waits"]).iter().find(|wait| wait["kind"] == kind).unwrap();
    assert_eq!(wait("request")["waiting"], json!(["worker 0"]));
    assert_eq!(wait("barrier")["awaited"], json!(["worker 0", "worker 2"]));
    let barrier = items(&status["barriers"]).iter().find(|barrier| barrier["finalize"] == false).unwrap();
    assert_eq!(json!([barrier["roles"], barrier["arrived"]]), json!([["worker"], ["worker 1"]]));

    let text = text_of(&job.plan);
    text.stdout().expect_together(&["worker 0 waits for server 1: the push of 2 keys from 5"]);
    text.stdout().expect_together(&["worker 1 waits for workers 0, 2: the barrier of workers"]);
    text.stdout().expect_together(&["server 1: no request is queued", "Response"]);
    text.stdout().expect_together(&["worker 2: in no request or barrier"]);
    text.stdout().expect_together(&["the barrier of workers  ", "worker 1  workers 0, 2"]);
}

#[test]
fn a_handler_that_does_not_return_is_named() {
    let job = plan_of(1, 1).cast(Server(0), "blocks_in_its_handler_until_the_cue").start().joined();
    let status =
        await_report(&watch(&job.plan), |status| has_holdup(status, "server 0", "has been running for"));
    assert_eq!(node(&status, "worker 0")["report"]["oldest_requests"][0]["awaited"], json!(["server 0"]));
}

#[test]
fn a_frozen_node_has_no_report_until_it_thaws() {
    let job = plan_of(1, 1).cast(Worker(0), "round_trips_on_cue").start().joined();
    job[Server(0)].freeze();
    let watch = watch(&job.plan);
    let text = text_of(&job.plan);
    text.stdout().expect_together(&["server 0: no answer"]);
    text.stdout().expect_together(&["server 0 ", "silent for"]);
    let frozen = await_report(&watch, |status| has_holdup(status, "server 0", "frozen"));
    assert!(node(&frozen, "server 0")["report"].is_null());
    job[Server(0)].thaw();
    let uptime = |status: &Value| node(status, "scheduler")["report"]["uptime_ms"].as_u64();
    await_report(&watch, |status| uptime(status) > uptime(&frozen) && status["holdups"] == json!([]));
}

#[test]
fn a_dead_node_is_shown_with_its_words_escaped_and_then_its_replacement() {
    let plan = plan_of(1, 1).set("PS_RECOVERY_TIMEOUT", 0);
    let nodes = start_here(&plan, [Scheduler, Server(0), Worker(0)]);
    let watch = watch(&plan);
    await_report(&watch, |status| node(status, "worker 0")["report"].is_object());
    nodes[2].die("out of \x1b[2J\nluck");
    let status = await_report(&watch, |status| node(status, "worker 0")["state"] == "dead");
    assert!(status["notes"][0].as_str().unwrap().contains("out of \x1b[2J\nluck"), "{status}");
    let text = text_of(&plan);
    text.stdout().expect_together(&[r"out of \u{1b}[2J\nluck", "replacement"]);
    text.stdout().expect_together(&["worker 0: dead, and not replaced"]);

    let _replacement = start_here(&plan, [Worker(0)]);
    let status = await_report(&watch, |status| {
        node(status, "worker 0")["incarnation"] == 2 && node(status, "worker 0")["report"].is_object()
    });
    assert!(node(&status, "worker 0")["report"]["bytes_sent_per_second"].is_null());
    text_of(&plan).stdout().expect_together(&["worker 0 ", "running, incarnation 2"]);
}

#[test]
fn a_link_that_cannot_be_made_again_is_shown_as_broken() {
    let plan = plan_of(1, 1).set("PS_TRANSPORT", "tcp");
    let server = plan.spawn(Server(0));
    let nodes = start_here(&plan, [Scheduler, Worker(0)]);
    let Route::Tcp { peer, .. } = nodes[1].links()[0].route else { panic!("the link is not TCP") };
    server.freeze();
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let mut descriptors = descriptors.map(|entry| entry.file_name().to_str().unwrap().parse().unwrap());
    let leads_there =
        |&socket: &i32| getpeername::<SockaddrIn>(socket).is_ok_and(|its| SocketAddr::from(its) == peer);
    shutdown(descriptors.find(leads_there).unwrap(), Shutdown::Both).unwrap();

    let watch = watch(&plan);
    let link = |status: &Value| node(status, "worker 0")["report"]["links"][0].clone();
    let status = await_report(&watch, |status| link(status)["broken"] == true);
    assert!(has_holdup(&status, "worker 0", "no connection to server 0"), "{status}");
    server.thaw();
    await_report(&watch, |status| link(status)["broken"] == false && link(status)["reconnections"] == 1);
    // Else the end of the other process could fail the job while this one exits, which would change its status.
    nodes.iter().rev().for_each(|node| node.leave().unwrap());
}

#[test]
fn a_large_job_is_summed_up_in_text_and_whole_in_json() {
    const WORKERS: u32 = 20;
    const KEY: u64 = u64::MAX - 2;
    let plan = plan_of(WORKERS, 1).set("PS_TRANSPORT", "tcp");
    let nodes = start_here(&plan, [Scheduler, Server(0)].into_iter().chain((0..WORKERS).map(Worker)));
    let server = pslite_rs::Server::<u8>::new(&nodes[1], 0).unwrap();
    server.set_handler(|_, _| ());
    let push = |(_, node)| {
        let worker = pslite_rs::Worker::<u8>::new(node, 0, 0).unwrap();
        let batch = Batch { keys: vec![KEY], vals: vec![1], lens: Vec::new() };
        worker.submit(Operation::Push, batch, Options::default(), |_, _| ()).unwrap();
        worker
    };
    let _workers: Vec<_> = nodes[2..].iter().enumerate().filter(|&(rank, _)| rank != 13).map(push).collect();

    let status = await_report(&watch(&plan), |status| status["waits"][0]["waiting"][18].is_string());
    assert_eq!(items(&status["nodes"]).len(), 22);
    assert_eq!(node(&status, "worker 19")["report"]["oldest_requests"][0]["key"], KEY.to_string());
    let text = text_of(&plan);
    text.stdout()
        .expect_together(&[&format!("workers 0-12, 14-19 wait for server 0: the push of key {KEY}")]);
    text.stdout().expect_together(&["worker 13: in no request or barrier"]);
    text.stdout().expect_together(&["all workers", "1 host", "20 running"]);
    text.stdout().expect_together(&["tcp on lo  40 "]);
    assert!(text.stdout().lines().count() < 50);
}
