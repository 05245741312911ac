//! Settings that do not fit the network, and what a node then says.

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::lan::{Lan, expect_quiet_success};
use crate::harness::side_by_side;

#[test]
fn a_loopback_address_for_a_scheduler_that_is_elsewhere_is_explained() {
    require_namespaces!();
    let lan = Lan::new(1, 0);
    lan[Worker(0)].forget_names();
    lan[Worker(0)].learn_name("head", "127.0.1.1");
    side_by_side([("127.0.0.1", "127.0.0.1"), ("head", "127.0.1.1")], |(root, address)| {
        let plan =
            lan.plan("says_why_it_cannot_start").set("DMLC_PS_ROOT_URI", root).set("PS_START_TIMEOUT", 1);
        let mut job = plan.without(Scheduler).start();
        let me = format!("a worker (host host20, pid {}, DMLC_WORKER_ID=0)", job[Worker(0)].pid());
        let setting = format!("DMLC_PS_ROOT_URI={root}");
        job.expect_failure(&[(Worker(0), 0)], &[&me, &setting, address, "loopback", "eth0 (10.0.0.20)"]);
    });
}

#[test]
fn an_interface_that_cannot_be_used_is_explained_with_those_that_can() {
    require_namespaces!();
    let lan = Lan::new(0, 1);
    lan[Server(0)].run("ip link add idle0 type veth peer name bare0; ip link set bare0 up");
    for (name, problem) in [("ib0", "does not exist"), ("idle0", "is down"), ("bare0", "has no address")] {
        let plan = lan.plan("says_why_it_cannot_start").set("DMLC_NUM_WORKER", 1).set("DMLC_INTERFACE", name);
        let job = plan.without(Scheduler).start();
        let me = format!("a server (host host10, pid {})", job[Server(0)].pid());
        let setting = format!("DMLC_INTERFACE=\"{name}\"");
        job[Server(0)].expect_line(&["Start threw", &me, &setting, problem, "eth0 (10.0.0.10)"]);
    }
}

#[test]
fn a_server_that_its_setting_keeps_to_loopback_is_explained_without_blaming_a_firewall() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    for (name, value) in [("DMLC_NODE_HOST", "127.0.0.1"), ("DMLC_INTERFACE", "lo")] {
        // The worker dials again until PS_RECONNECT_TIMEOUT has passed.
        let plan = lan.plan("says_why_it_cannot_start").set("PS_RECONNECT_TIMEOUT", 1);
        let mut job = plan.set_on(Server(0), name, value).start();
        job.expect_failure(&[(Worker(0), 0)], &["only on loopback", name]);
        assert_eq!(job[Worker(0)].lines_with("firewall"), [""; 0]);
        job[Server(0)].expect_line(&[&format!("warning: {name}=\"{value}\""), "eth0 (10.0.0.10)"]);
    }
}

#[test]
fn a_worker_that_its_setting_keeps_to_loopback_still_reaches_its_servers() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    expect_quiet_success(
        &mut lan.plan("round_trips").set_on(Worker(0), "DMLC_NODE_HOST", "127.0.0.1").start(),
    );
}

#[cfg(feature = "zmq")]
#[test]
fn over_zeromq_both_ends_name_the_setting_that_keeps_a_node_to_loopback() {
    require_namespaces!();
    let lan = Lan::new(1, 0);
    let plan = lan.plan("says_why_it_cannot_start").set("PS_TRANSPORT", "zmq").set("PS_PEER_TIMEOUT", 1);
    let job = plan.set("DMLC_INTERFACE", "lo").start();
    job[Worker(0)].await_line("warning: DMLC_INTERFACE=\"lo\"");
    job[Scheduler].expect_line(&[
        "cannot be reached at tcp://127.0.0.1:",
        "only on loopback",
        "DMLC_INTERFACE",
    ]);
    assert_eq!(job[Scheduler].lines_with("firewall"), [""; 0]);
}
