//! An exit with GPU requests under way, in which CUDA's driver shuts down before the node leaves.

use super::pair;
use crate::harness::Node::{Server, Worker};
use crate::harness::Transport;

const APIS: [&str; 2] = ["cpp", "c"];

over_every_link!(
    a_queued_push_is_delivered,
    a_push_that_cannot_be_delivered_changes_the_status,
    a_late_reply_fails_nothing
);

fn a_queued_push_is_delivered(transport: Transport) {
    for api in APIS {
        let plan = pair(transport, "round_trips").cast(Server(0), "expects_the_leavers_push");
        plan.cast(Worker(0), &format!("exits_with_a_gpu_push_queued {api}")).start().expect_no_failure();
    }
}

fn a_push_that_cannot_be_delivered_changes_the_status(transport: Transport) {
    for api in APIS {
        let case = format!("exits_with_a_gpu_push_queued_until_the_cue {api}");
        let plan = pair(transport, "withholds_replies").set("PS_STALL_WARNING", 0.2);
        let mut job = plan.cast(Worker(0), &case).start();
        job[Worker(0)].await_line("leaving, and waiting for the CUDA events");
        job[Server(0)].kill();
        job[Worker(0)].await_line("the job has failed");
        job[Worker(0)].cue();
        job[Worker(0)].expect_exit(1);
    }
}

fn a_late_reply_fails_nothing(transport: Transport) {
    for on_server in ["host", "gpu"] {
        let case = format!("a_reply_comes_after_the_driver_has_shut_down {on_server}");
        pair(transport, &case).start().expect_success();
    }
}

#[test]
fn a_forked_childs_own_node_leaves_in_order() {
    let plan = pair(Transport::Tcp, "a_forked_child_of_a_gpu_node_pushes_and_exits");
    plan.cast(Server(0), "expects_the_leavers_push 2").set("PS_MAX_WORKERS", 2).start().expect_success();
}
