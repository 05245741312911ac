//! Links with several TCP flows.

use super::breaks::{DATA_PORT, await_reconnection, expect_whole_streams, streaming};
use crate::harness::Node::{self, Server, Worker};
use crate::harness::lan::Lan;
use crate::harness::{side_by_side, skip};

/// The worker's port of each flow that it has to a server.
fn flows_of(lan: &Lan, worker: Node) -> Vec<String> {
    let listed = lan[worker].run(&format!("ss -Htn state established dport = :{DATA_PORT}"));
    let port = |line: &str| Some(line.split_whitespace().nth(2)?.rsplit_once(':')?.1.to_owned());
    listed.lines().filter_map(port).collect()
}

#[test]
fn the_end_that_dials_decides_how_many_flows_a_link_has() {
    require_namespaces!();
    let lan = Lan::new(2, 1);
    let plan = lan.plan("streams_until_the_cue").set("PS_TCP_FLOWS", 1);
    let mut job = streaming(plan.set_on(Worker(0), "PS_TCP_FLOWS", 16).set_on(Server(0), "PS_TCP_FLOWS", 2));
    assert_eq!([Worker(0), Worker(1)].map(|worker| flows_of(&lan, worker).len()), [16, 1]);
    job[Worker(0)].expect_line(&["] started", "tcp on eth0 (16 flows) to server 0"]);
    job[Server(0)].expect_line(&["] started", "eth0 to worker 1", "eth0 (16 flows) to worker 0"]);
    let said = [Worker(0), Worker(1)].map(|worker| job[worker].lines_with("flows of a link"));
    assert_eq!(said, [vec!["flows of a link: 16"], vec![]]);
    expect_whole_streams(&mut job);
}

#[test]
fn all_flows_are_made_again_when_one_is_killed() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    let mut job = streaming(lan.plan("streams_until_the_cue").set("PS_TCP_FLOWS", 4));
    for count in 1..=8 {
        let flows = flows_of(&lan, Worker(0));
        assert_eq!(flows.len(), 4);
        let (node, end) = [(Worker(0), "sport"), (Server(0), "dport")][count as usize % 2];
        let port = &flows[count as usize / 2 % 4];
        if lan[node].run(&format!("ss -HKtn state established {end} = :{port}")).is_empty() && count == 1 {
            return skip("this kernel does not let `ss -K` close a connection");
        }
        await_reconnection(&job, Worker(0), count);
        await_reconnection(&job, Server(0), count);
    }
    expect_whole_streams(&mut job);
}

/// A slow link is written in small packets, with little unsent.
#[test]
fn streams_stay_whole_on_a_slow_link() {
    require_namespaces!();
    side_by_side([1, 3], |flows| {
        let lan = Lan::new(1, 1);
        let cap = "tc qdisc add dev eth0 root tbf rate 200mbit burst 16k latency 100ms";
        if lan[Worker(0)].can_run(cap) {
            let mut job = streaming(lan.plan("streams_until_the_cue").set("PS_TCP_FLOWS", flows));
            expect_whole_streams(&mut job);
        }
    });
}
