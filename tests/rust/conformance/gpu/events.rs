//! Arrays that wait for a CUDA event.

use super::pair;
use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Transport, cuda};

cases! {
    a_push_is_not_read_before_its_event: 1,
    an_output_is_not_written_before_its_event: 1 + central,
    a_reply_is_not_read_before_its_event: 1,
    an_event_holds_up_only_what_must_follow_its_request: 2,
}

over_every_link!(
    a_late_event_is_reported,
    a_failure_releases_what_waits_for_an_event,
    finalize_waits_for_an_event,
    a_thread_that_polls_notices_an_event
);

fn a_thread_that_polls_notices_an_event(transport: Transport) {
    if cuda::has_double() {
        pair(transport, "a_thread_that_polls_notices_an_event").start().expect_success();
    }
}

fn a_late_event_is_reported(transport: Transport) {
    let mut job = pair(transport, "pushes_behind_an_event on_cue").set("PS_STALL_WARNING", 0.2).start();
    job[Worker(0)].expect_line(&["CUDA event", "warning: ", "the push of key 0"]);
    job[Worker(0)].cue();
    job.expect_success();
}

fn a_failure_releases_what_waits_for_an_event(transport: Transport) {
    let mut job = pair(transport, "pushes_behind_an_event for_ever").start().joined();
    job[Worker(0)].await_line("pushed");
    job[Server(0)].kill();
    job.expect_blame(&[(Worker(0), 0), (Scheduler, 1)], Server(0), "was lost");
}

fn finalize_waits_for_an_event(transport: Transport) {
    let plan = pair(transport, "round_trips").cast(Server(0), "expects_the_leavers_push");
    plan.cast(Worker(0), "leaves_with_a_push_behind_an_event").start().expect_success();
}
