//! Paths that drop some packets from the start.

use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::lan::{Lan, ROOT_PORT, address_of, expect_quiet_success, name_of};
use crate::harness::{PEER_TIMEOUT_SECONDS, side_by_side};

const EVERYONE: [(Node, i32); 3] = [(Worker(0), 0), (Server(0), 0), (Scheduler, 0)];

fn drop_large_packets_from(node: Node) -> String {
    format!("ip saddr {} meta length > 1200 drop", address_of(node))
}

#[test]
fn a_blocked_data_path_is_named_at_the_start() {
    require_namespaces!();
    let variants = [
        (Server(0), "tcp dport 7000 drop".into(), "a firewall may drop port 7000"),
        (Server(0), "tcp dport 7000 reject with tcp reset".into(), "firewall"),
        (Server(0), drop_large_packets_from(Worker(0)), "drops large packets"),
        (Worker(0), drop_large_packets_from(Server(0)), "drops large packets"),
    ];
    side_by_side(variants, |(host, rule, cause): (Node, String, _)| {
        let lan = Lan::new(1, 1);
        lan[host].filter(&rule);
        let plan = lan.plan("says_why_it_cannot_start").set("PS_PEER_TIMEOUT", PEER_TIMEOUT_SECONDS);
        let mut job = plan.set("DMLC_PORT", 7000).start();
        let (worker, server) = (name_of(&job, Worker(0)), name_of(&job, Server(0)));
        job.expect_failure(&EVERYONE, &[&worker, &server, "10.0.0.10:7000", cause]);
        assert!(!job[Worker(0)].errors()[0].contains("127.0.0.1"), "loopback is beside the point");
    });
}

#[test]
fn a_blocked_path_to_the_scheduler_is_named_at_the_start() {
    require_namespaces!();
    let variants = [
        (Scheduler, format!("tcp dport {ROOT_PORT} drop"), "a firewall may drop port 9000"),
        (Scheduler, drop_large_packets_from(Worker(0)), "drops large packets"),
        (Worker(0), drop_large_packets_from(Scheduler), "drops large packets"),
    ];
    side_by_side(variants, |(host, rule, cause)| {
        let lan = Lan::new(1, 0);
        lan[host].filter(&rule);
        let plan = lan.plan("says_why_it_cannot_start");
        let mut job = plan.set_on(Worker(0), "PS_START_TIMEOUT", 7).start();
        let texts = ["PS_START_TIMEOUT", "a worker (host host20", "10.0.0.20", "10.0.0.1", "9000", cause];
        job.expect_failure(&[(Worker(0), 0)], &texts);
    });
}

#[test]
fn a_job_needs_no_port_but_its_range_and_the_schedulers() {
    require_namespaces!();
    let lan = Lan::new(2, 2);
    for node in lan.nodes() {
        let open = if node == Scheduler { ROOT_PORT.to_string() } else { "7000-7001".into() };
        lan[node].filter(&format!("tcp flags & (syn | ack) == syn tcp dport != {open} drop"));
    }
    let plan = lan.plan("says_where_its_links_go").set("PS_PORT_RANGE", "7000-7001");
    let mut job = plan.through(Server(1), &lan[Server(0)].command("env")).start();
    expect_quiet_success(&mut job);
    for port in [7000, 7001] {
        job[Worker(0)].await_line(&format!("linked to 10.0.0.10:{port}"));
    }
}

#[test]
fn an_exhausted_range_is_explained() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    let plan = lan.plan("says_why_it_cannot_start").set("PS_PORT_RANGE", "7000-7000").set("PS_VERBOSE", 1);
    let mut job = plan.through(Worker(0), &lan[Server(0)].command("env")).without(Worker(0)).start();
    job[Server(0)].await_line("joining at");
    job.add(Worker(0));
    let texts = ["Start threw", "a worker (host host10", "no port of PS_PORT_RANGE=7000-7000 is free"];
    job[Worker(0)].expect_line(&texts);
}
