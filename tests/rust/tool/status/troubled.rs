//! Jobs that are stuck, or have lost a node or a connection.

use std::net::SocketAddr;

use nix::sys::signal::Signal;
use nix::sys::socket::{Shutdown, SockaddrIn, getpeername, shutdown};
use pslite_rs::Role::{Scheduler, Server, Worker};
use pslite_rs::{Batch, Operation, Options, Route};
use serde_json::{Value, json};

use super::{await_report, items, node, text_of, watch};
use crate::job::Plan;

fn has_holdup(status: &Value, name: &str, reason: &str) -> bool {
    let fits = |holdup: &Value| {
        holdup["nodes"] == json!([name]) && holdup["reason"].as_str().unwrap().contains(reason)
    };
    items(&status["holdups"]).iter().any(fits)
}

#[test]
fn a_stuck_job_shows_who_waits_for_whom() {
    let plan = Plan::new(2, 3);
    let workers = ["waits_for_a_reply", "waits_in_a_barrier", "round_trips_on_cue"];
    let _nodes = plan.start_all(&["round_trips", "withholds_replies"], &workers);
    let status = await_report(&watch(&plan), |status| items(&status["waits"]).len() == 2);
    let wait = |kind| items(&status["waits"]).iter().find(|wait| wait["kind"] == kind).unwrap();
    assert_eq!(wait("request")["waiting"], json!(["worker 0"]));
    assert_eq!(wait("barrier")["awaited"], json!(["worker 0", "worker 2"]));
    let barrier = items(&status["barriers"]).iter().find(|barrier| barrier["finalize"] == false).unwrap();
    assert_eq!(json!([barrier["roles"], barrier["arrived"]]), json!([["worker"], ["worker 1"]]));

    let text = text_of(&plan);
    text.expect_line(&["worker 0 waits for server 1: the push of 2 keys from 5"]);
    text.expect_line(&["worker 1 waits for workers 0, 2: the barrier of workers"]);
    text.expect_line(&["server 1: no request is queued", "Response"]);
    text.expect_line(&["worker 2: in no request or barrier"]);
    text.expect_line(&["the barrier of workers  ", "worker 1  workers 0, 2"]);
}

#[test]
fn a_handler_that_does_not_return_is_named() {
    let plan = Plan::new(1, 1);
    let _nodes = plan.start_all(&["blocks_in_its_handler_until_the_cue"], &["round_trips"]);
    let status = await_report(&watch(&plan), |status| has_holdup(status, "server 0", "has been running for"));
    assert_eq!(node(&status, "worker 0")["report"]["oldest_requests"][0]["awaited"], json!(["server 0"]));
}

#[test]
fn a_frozen_node_has_no_report_until_it_thaws() {
    let plan = Plan::new(1, 1);
    let nodes = plan.start_all(&["round_trips"], &["round_trips_on_cue"]);
    nodes[1].signal(Signal::SIGSTOP);
    let watch = watch(&plan);
    let text = text_of(&plan);
    text.expect_line(&["server 0: no answer"]);
    text.expect_line(&["server 0 ", "silent for"]);
    let frozen = await_report(&watch, |status| has_holdup(status, "server 0", "frozen"));
    assert!(node(&frozen, "server 0")["report"].is_null());
    nodes[1].signal(Signal::SIGCONT);
    let uptime = |status: &Value| node(status, "scheduler")["report"]["uptime_ms"].as_u64();
    await_report(&watch, |status| uptime(status) > uptime(&frozen) && status["holdups"] == json!([]));
}

#[test]
fn a_dead_node_is_shown_with_its_words_escaped_and_then_its_replacement() {
    let plan = Plan::new(1, 1).set("PS_RECOVERY_TIMEOUT", 0);
    let nodes = plan.start_here([(Scheduler, 0), (Server, 0), (Worker, 0)]);
    let watch = watch(&plan);
    await_report(&watch, |status| node(status, "worker 0")["report"].is_object());
    nodes[2].die("out of \x1b[2J\nluck");
    let status = await_report(&watch, |status| node(status, "worker 0")["state"] == "dead");
    assert!(status["notes"][0].as_str().unwrap().contains("out of \x1b[2J\nluck"), "{status}");
    let text = text_of(&plan);
    text.expect_line(&[r"out of \u{1b}[2J\nluck", "replacement"]);
    text.expect_line(&["worker 0: dead, and not replaced"]);

    let _replacement = plan.start_here([(Worker, 0)]);
    let status = await_report(&watch, |status| {
        node(status, "worker 0")["incarnation"] == 2 && node(status, "worker 0")["report"].is_object()
    });
    assert!(node(&status, "worker 0")["report"]["bytes_sent_per_second"].is_null());
    text_of(&plan).expect_line(&["worker 0 ", "running, incarnation 2"]);
}

#[test]
fn a_link_that_cannot_be_made_again_is_shown_as_broken() {
    let plan = Plan::new(1, 1).set("PS_TRANSPORT", "tcp");
    let server = plan.start(Server, 0, "round_trips");
    let nodes = plan.start_here([(Scheduler, 0), (Worker, 0)]);
    let Route::Tcp { peer, .. } = nodes[1].links()[0].route else { panic!("the link is not TCP") };
    server.signal(Signal::SIGSTOP);
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let mut descriptors = descriptors.map(|entry| entry.file_name().to_str().unwrap().parse().unwrap());
    let leads_there =
        |&socket: &i32| getpeername::<SockaddrIn>(socket).is_ok_and(|its| SocketAddr::from(its) == peer);
    shutdown(descriptors.find(leads_there).unwrap(), Shutdown::Both).unwrap();

    let watch = watch(&plan);
    let link = |status: &Value| node(status, "worker 0")["report"]["links"][0].clone();
    let status = await_report(&watch, |status| link(status)["broken"] == true);
    assert!(has_holdup(&status, "worker 0", "no connection to server 0"), "{status}");
    server.signal(Signal::SIGCONT);
    await_report(&watch, |status| link(status)["broken"] == false && link(status)["reconnections"] == 1);
}

#[test]
fn a_large_job_is_summed_up_in_text_and_whole_in_json() {
    const WORKERS: u32 = 20;
    const KEY: u64 = u64::MAX - 2;
    let plan = Plan::new(1, WORKERS).set("PS_TRANSPORT", "tcp");
    let nodes = plan
        .start_here([(Scheduler, 0), (Server, 0)].into_iter().chain((0..WORKERS).map(|rank| (Worker, rank))));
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
    text.expect_line(&[&format!("workers 0-12, 14-19 wait for server 0: the push of key {KEY}")]);
    text.expect_line(&["worker 13: in no request or barrier"]);
    text.expect_line(&["all workers", "1 host", "20 running"]);
    text.expect_line(&["tcp on lo  40 "]);
    assert!(text.text("stdout").lines().count() < 50);
}
