//! Commands that arrive before their handler is set.

use crate::harness::Node::{Server, Worker};
use crate::harness::{Plan, Transport};

over_every_transport!(
    a_command_waits_for_handlers_that_are_set_late,
    a_command_gets_an_empty_reply_once_the_program_has_moved_on,
);

fn a_command_waits_for_handlers_that_are_set_late(transport: Transport) {
    let jobs = ["before_start", "after_start"].map(|variant| {
        let case = format!("a_command_waits_for_handlers_that_are_set_late {variant}");
        Plan::new(transport, 1, 1, &case).set("PS_STALL_WARNING", 1).start()
    });
    for mut job in jobs {
        job[Server(0)].expect_line(&["a request from worker 0 has waited", "has no request handler"]);
        job[Server(0)].cue();
        job.expect_success();
    }
}

fn a_command_gets_an_empty_reply_once_the_program_has_moved_on(transport: Transport) {
    let jobs = ["barrier", "finalize", "wait"].map(|variant| {
        let case = format!("a_command_gets_an_empty_reply_once_the_program_has_moved_on {variant}");
        Plan::new(transport, 1, 1, &case).start()
    });
    for mut job in jobs {
        job.expect_success();
        job[Worker(0)].expect_line(&["warning: the command 7 from server 0 gets an empty reply"]);
    }
}
