//! Receive buffers that are registered again while pushes and replies are queued.

use crate::harness::{Plan, Transport};

over_every_transport!(a_buffer_may_be_registered_again_at_any_time + gpu);

fn a_buffer_may_be_registered_again_at_any_time(transport: Transport) {
    for case in [
        "a_handler_registers_the_buffer_of_the_next_push",
        "a_replaced_buffer_keeps_its_push_for_a_late_reply",
        "another_thread_registers_buffers_while_pushes_stream",
        "a_received_array_becomes_the_buffer_after_its_reply",
    ] {
        Plan::new(transport, 1, 1, case).start().expect_success();
    }
}

mod a_reply_that_the_program_builds_survives_the_next_push {
    test_over!(a_reply_that_the_program_builds_survives_the_next_push: tcp Tcp, shm_direct ShmDirect);
}

fn a_reply_that_the_program_builds_survives_the_next_push(transport: Transport) {
    let case = "a_reply_that_the_program_builds_survives_the_next_push";
    Plan::new(transport, 1, 1, case).start().expect_success();
}
