//! Settings that do not fit the network, and what a node then says.

use super::lan::{Lan, side_by_side};
use crate::plan::Node::{Scheduler, Server, Worker};
use crate::process::expect_line;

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
        expect_line(&job[Server(0)], &["Start threw", &me, &setting, problem, "eth0 (10.0.0.10)"]);
    }
}
