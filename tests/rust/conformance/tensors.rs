//! Tensors from the library's pool.

use crate::harness::Node::Worker;
use crate::harness::Plan;
use crate::harness::Transport::{self, ShmDirect, ShmRing};

over_every_transport!(tensors_from_the_pool_go_there_and_back + central);

fn tensors_from_the_pool_go_there_and_back(transport: Transport) {
    let mut job = Plan::new(transport, 1, 2, "tensors_from_the_pool_go_there_and_back").start();
    job.expect_success();
    let lines = job[Worker(0)].lines_with("shared ");
    match transport {
        ShmDirect | ShmRing => assert_eq!(lines, ["shared 0, staged 0", "shared 2, staged 0"]),
        // Ordinary users may lock too little for all their tensors.
        Transport::RdmaEnabled => assert!(lines[1].starts_with("shared 0,"), "{lines:?}"),
        _ => assert_eq!(lines, ["shared 0, staged 0"; 2]),
    }
}
