//! Connections that break between living nodes, and are made again.

use std::thread;
use std::time::Duration;

use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::lan::{Lan, ROOT_PORT, address_of, name_of};
use crate::harness::{Job, Plan, Transport, side_by_side, skip};

pub const DATA_PORT: u16 = 7000;
const MENDED_UPLINK: &str = "and has been made again; nothing was lost";

pub fn streaming(plan: Plan) -> Job {
    let job = plan.set("DMLC_PORT", DATA_PORT).start().joined();
    job[Worker(0)].await_line("streaming");
    job
}

/// Ends the streams. Every server must have handled all that each worker has sent.
#[track_caller]
pub fn expect_whole_streams(job: &mut Job) {
    let (workers, others): (Vec<_>, _) = job.nodes().into_iter().partition(|node| matches!(node, Worker(_)));
    workers.iter().for_each(|&worker| job[worker].cue());
    job.expect_success();
    let counts = |nodes: &[Node]| {
        let mut lines: Vec<_> = nodes.iter().flat_map(|&node| job[node].lines_with(" in order")).collect();
        lines.sort();
        lines
    };
    for server in others.into_iter().filter(|&node| node != Scheduler) {
        assert_eq!(counts(&[server]), counts(&workers), "on {server}");
    }
}

pub fn await_reconnection(job: &Job, node: Node, count: u32) {
    job[node].await_line(&format!("reconnection {count}."));
}

/// A rule that answers random packets with a reset, which only their sender sees. It spares new connections.
fn reset_one_packet_in(count: u32, ports: &str) -> String {
    format!("tcp {ports} tcp flags & (syn | rst) == 0 numgen random mod {count} 0 reject with tcp reset")
}

#[test]
fn streams_survive_connections_that_are_killed() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    let mut job = streaming(lan.plan("streams_until_the_cue").set("PS_TCP_FLOWS", 1));
    for count in 1..=30 {
        // The connection to the scheduler goes too, every third time.
        let spared = if count % 3 == 0 { 0 } else { ROOT_PORT };
        let host = &lan[[Worker(0), Server(0)][count as usize % 2]];
        if host.run(&format!("ss -HKtn state established dport != :{spared}")).is_empty() && count == 1 {
            return skip("this kernel does not let `ss -K` close a connection");
        }
        await_reconnection(&job, Worker(0), count);
        await_reconnection(&job, Server(0), count);
    }
    expect_whole_streams(&mut job);
    job[Worker(0)].await_line(MENDED_UPLINK);
}

fn expect_streams_to_survive_resets(change: impl Fn(Plan) -> Plan) {
    let lan = Lan::new(2, 2);
    let mut job = streaming(change(lan.plan("streams_until_the_cue")));
    let members = [Worker(0), Worker(1), Server(0), Server(1)];
    for node in members {
        let end = if matches!(node, Worker(_)) { "sport" } else { "dport" };
        lan[node].filter(&reset_one_packet_in(150, &format!("{end} {DATA_PORT}")));
    }
    members.into_iter().for_each(|node| await_reconnection(&job, node, 25));
    expect_whole_streams(&mut job);
}

#[test]
fn streams_survive_resets_at_any_moment() {
    require_namespaces!();
    for (token, flows) in [("", 1), ("a secret", 3)] {
        expect_streams_to_survive_resets(|plan| plan.set("PS_JOB_TOKEN", token).set("PS_TCP_FLOWS", flows));
    }
}

#[test]
fn streams_of_gpu_values_survive_resets_at_any_moment() {
    require_namespaces!();
    expect_streams_to_survive_resets(Plan::with_gpu_values);
}

/// A connection falls silent when a NAT or a firewall forgets it, and new ones still pass.
#[test]
fn streams_survive_connections_that_fall_silent() {
    require_namespaces!();
    side_by_side([(DATA_PORT, 1), (DATA_PORT, 4), (ROOT_PORT, 1)], |(port, flows)| {
        let lan = Lan::new(1, 1);
        let plan = lan.plan("streams_until_the_cue").set("PS_TCP_FLOWS", flows);
        let mut job = streaming(plan.set("PS_PEER_TIMEOUT", 4));
        let connection = lan[Worker(0)].run(&format!("ss -Htn state established dport = :{port}"));
        let (_, own_port) = connection.split_whitespace().nth(2).unwrap().rsplit_once(':').unwrap();
        let peer = if port == ROOT_PORT { Scheduler } else { Server(0) };
        lan[peer].filter(&format!("ip saddr {} tcp sport {own_port} drop", address_of(Worker(0))));
        job[Worker(0)].await_line(if port == ROOT_PORT { MENDED_UPLINK } else { "reconnection 1." });
        expect_whole_streams(&mut job);
    });
}

#[test]
fn barriers_survive_resets() {
    require_namespaces!();
    let lan = Lan::new(2, 1);
    let mut job = lan.plan("passes_many_barriers").start().joined();
    lan[Scheduler].filter(&reset_one_packet_in(8, &format!("dport {ROOT_PORT}")));
    [Worker(0), Worker(1)].into_iter().for_each(|worker| job[worker].cue());
    job.expect_success();
    job[Worker(0)].await_line(MENDED_UPLINK);
}

/// The worker learns of it only with its next heartbeat.
#[test]
fn a_reset_that_only_the_scheduler_sees_is_no_death() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    let mut job = lan.plan("round_trips_on_cue").start().joined();
    let connection = lan[Worker(0)].run(&format!("ss -Htn state established dport = :{ROOT_PORT}"));
    let (_, own_port) = connection.split_whitespace().nth(2).unwrap().rsplit_once(':').unwrap();
    lan[Worker(0)].filter(&format!("tcp dport {own_port} tcp flags & psh == psh reject with tcp reset"));
    job[Worker(0)].await_line(MENDED_UPLINK);
    job[Worker(0)].cue();
    job.expect_success();
}

/// These jobs are little more than a start and an end.
#[test]
fn greetings_and_goodbyes_survive_resets() {
    require_namespaces!();
    side_by_side([("", 1), ("", 1), ("", 2), ("a secret", 1)], |(token, flows)| {
        let lan = Lan::new(2, 2);
        for node in lan.nodes() {
            lan[node].filter(&reset_one_packet_in(25, &format!("sport != {ROOT_PORT}")));
        }
        let plan = lan.plan("streams_briefly").set("PS_JOB_TOKEN", token).set("PS_PEER_TIMEOUT", 12);
        plan.set("PS_TCP_FLOWS", flows).start().expect_success();
    });
}

/// This imitates a proxy that restarts: connections are reset, and new ones refused.
#[test]
fn a_job_outlasts_a_scheduler_that_is_unreachable_for_some_seconds() {
    require_namespaces!();
    let transports = [Transport::Tcp].into_iter().chain(cfg!(feature = "zmq").then_some(Transport::Zmq));
    side_by_side(transports, |transport| {
        let lan = Lan::new(1, 1);
        let plan = lan.plan("round_trips_on_cue").over(transport).set("PS_RECONNECT_TIMEOUT", 30);
        let mut job = plan.start().joined();
        lan[Scheduler].filter("meta l4proto tcp tcp flags & rst == 0 reject with tcp reset");
        job[Worker(0)].await_line(&format!("warning: no connection to {}", name_of(&job, Scheduler)));
        thread::sleep(Duration::from_secs(2));
        lan[Scheduler].filter("");
        job[Worker(0)].await_line(MENDED_UPLINK);
        job[Worker(0)].cue();
        job.expect_success();
    });
}

#[test]
fn a_link_whose_first_greeting_gets_no_answer_is_dialled_again() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    // The sizes of a greeting, and neither of a bare acknowledgement nor of the test of large packets.
    let greetings = format!("tcp dport {DATA_PORT} meta length 100-400");
    lan[Server(0)].filter(&format!("{greetings} drop"));
    let mut job = lan.plan("round_trips").set("DMLC_PORT", DATA_PORT).set("PS_PEER_TIMEOUT", 12).start();
    let connection = lan[Worker(0)]
        .run(&format!("until ss -Htn state established dport = :{DATA_PORT} | grep .; do sleep 0.05; done"));
    let (_, own_port) = connection.split_whitespace().nth(2).unwrap().rsplit_once(':').unwrap();
    lan[Server(0)].filter(&format!("{greetings} tcp sport {own_port} drop"));
    job.expect_success();
}

#[test]
fn a_link_that_is_refused_at_first_is_dialled_again() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    lan[Server(0)].filter(&format!("tcp dport {DATA_PORT} reject with tcp reset"));
    let plan = lan.plan("round_trips").set("DMLC_PORT", DATA_PORT).set("PS_RECONNECT_TIMEOUT", 30);
    let mut job = plan.set_on(Worker(0), "PS_VERBOSE", 1).start();
    job[Worker(0)].await_line(&format!("no link to server 0 by TCP to {}", address_of(Server(0))));
    lan[Server(0)].filter("");
    job.expect_success();
}
