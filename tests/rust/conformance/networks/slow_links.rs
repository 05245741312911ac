//! Senders that are faster than their link.

use crate::harness::Node::{Server, Worker};
use crate::harness::lan::Lan;
use crate::harness::{Transport, side_by_side};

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
            lan.plan(case).over(transport).set("PS_SEND_QUEUE_BYTES", "4 MiB").start().expect_success();
        }
    });
}

mod queues_stay_bounded {
    test_over!(expect_bounded_queues: tcp Tcp, zmq Zmq);
}
