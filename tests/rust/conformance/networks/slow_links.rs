//! Senders that are faster than their link.

use super::lan::{Lan, side_by_side};
use crate::plan::Node::{Server, Worker};
use crate::plan::Plan;
use crate::transport::Transport;

fn expect_bounded_queues(transport: Transport) {
    require_namespaces!();
    let cases = [
        "pushes_keep_pace_with_their_receiver",
        "replies_keep_pace_with_their_link handler",
        "replies_keep_pace_with_their_link last_handler",
        "replies_keep_pace_with_their_link thread",
    ];
    side_by_side(cases, |case| {
        let lan = Lan::new(1, 1);
        let cap = "tc qdisc add dev eth0 root tbf rate 300mbit burst 128k latency 20ms";
        if lan[Worker(0)].can_run(cap) && lan[Server(0)].can_run(cap) {
            let mut plan = lan.plan(case).set("PS_SEND_QUEUE_BYTES", "4 MiB");
            plan.transport = transport;
            let set = |plan: Plan, &(name, value)| plan.set(name, value);
            transport.settings().iter().fold(plan, set).start().expect_success();
        }
    });
}

mod queues_stay_bounded {
    test_over!(expect_bounded_queues: tcp Tcp, zmq Zmq);
}
