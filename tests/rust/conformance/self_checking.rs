//! Cases that make their own checks, and need little or nothing from outside.

use crate::harness::Node::{Server, Worker};
use crate::harness::{Plan, Process, Transport, built, has_memory, in_repository, isolated};

/// Each line names a case, and the workers and servers of its job. `over_every_transport` explains the marks.
macro_rules! cases {
    ($($case:ident: $workers:literal x $servers:literal $(+ $mark:ident)*,)+) => {$(
        fn $case(transport: Transport) {
            Plan::new(transport, $workers, $servers, stringify!($case)).start().expect_success();
        }
        over_every_transport!($case $(+ $mark)*);
    )+};
}

cases! {
    // Threads and ordering.
    handlers_of_data_and_commands_take_turns: 2 x 1 + gpu,
    barriers_go_on_while_a_handler_blocks: 2 x 1 + gpu,
    a_handler_may_wait_for_a_request_of_its_own: 1 x 2 + gpu,
    replies_come_late_from_other_threads_under_a_lock: 1 x 1 + gpu,
    withheld_replies_block_no_later_request: 2 x 1 + gpu,
    many_threads_share_one_worker: 2 x 2 + gpu,
    a_callback_runs_once_after_every_server_has_replied: 1 x 2 + gpu,
    a_callback_may_make_requests: 1 x 2 + gpu,
    wait_returns_after_the_callback_has_finished: 1 x 1 + gpu,
    requests_that_nobody_waits_for_are_freed: 1 x 1 + gpu,
    a_request_that_reaches_no_server_completes_in_the_caller: 1 x 1,
    each_senders_requests_keep_their_order: 2 x 1 + gpu,
    the_sender_is_the_workers_node_id: 3 x 2 + gpu,
    higher_priorities_go_first_and_equal_ones_in_order: 1 x 1 + gpu,
    a_small_pulls_callback_finds_its_own_values_in_a_shared_output: 1 x 1,
    small_pulls_fill_a_shared_output_in_their_order: 1 x 1,
    a_callback_may_delete_its_worker: 1 x 1,
    a_worker_that_has_been_quiet_is_served_beside_a_busy_one: 6 x 1,
    handler_threads_serve_workers_side_by_side_and_each_in_order: 3 x 1 + gpu,
    requests_keep_their_order_when_a_server_with_handler_threads_is_replaced: 3 x 1,

    // Buffers.
    a_finished_requests_memory_is_left_alone: 1 x 2 + gpu + central,
    an_abandoned_requests_memory_is_left_alone: 1 x 1 + gpu,
    a_callback_may_delete_the_output_arrays: 1 x 1 + gpu,
    push_pull_works_in_place: 1 x 2 + gpu + central,
    a_pull_may_be_shorter_than_its_buffer: 1 x 2 + gpu,
    a_pull_arrives_with_keys_alone: 1 x 1 + gpu,
    request_data_outlives_the_handler_and_is_released_elsewhere: 1 x 1 + gpu,
    acknowledged_data_survives_later_pushes_from_the_same_memory: 1 x 1 + gpu,
    a_server_may_sum_doubles_in_a_received_array: 3 x 1 + gpu,
    keeping_all_received_data_never_stops_the_flow: 1 x 1 + gpu,
    a_reply_that_owns_its_data_is_kept_until_it_is_sent: 1 x 1 + gpu,
    a_reply_from_a_receive_buffer_survives_the_next_push: 1 x 1 + gpu,
    one_pairs_object_serves_for_many_replies: 1 x 1 + gpu,

    // Keys and lengths.
    each_server_gets_its_range_of_keys_unchanged: 1 x 3 + gpu,
    a_servers_keys_may_be_unsorted: 1 x 3 + gpu,
    keys_in_any_order_reach_their_owners_and_values_come_back_in_that_order: 1 x 3 + gpu,
    the_servers_groups_of_keys_may_come_in_any_order: 1 x 3 + gpu,
    keys_may_repeat_and_lens_be_zero: 1 x 2 + gpu,
    a_push_may_have_null_values: 1 x 2,
    a_request_of_very_many_keys_is_one_call_on_each_server: 1 x 2 + gpu,
    replies_are_joined_by_bytes_when_lens_count_elements: 1 x 3 + gpu,
    a_reply_may_have_keys_and_lens_but_no_values: 1 x 2 + gpu,
    cmd_head_and_body_are_opaque: 1 x 1,
    a_typical_byteps_partition_goes_there_and_back: 1 x 1 + gpu + central,

    // The rest of the API.
    the_default_handle_sums_vectors: 2 x 2,
    a_wait_times_out_and_its_request_goes_on: 1 x 2,
    vectors_carry_lens_and_callbacks: 1 x 2 + gpu,
    a_custom_slicer_decides_where_keys_go: 1 x 3 + gpu,
    a_custom_slicers_values_come_back_in_the_callers_order: 1 x 2,
    any_node_can_send_commands_to_any_node_or_group: 2 x 2,
    a_bare_customer_sends_its_own_messages: 1 x 2 + gpu,

    // Life cycle.
    start_async_skips_only_the_barrier: 1 x 1,
    node_ids_follow_roles_and_ranks: 3 x 2,
    each_barrier_waits_for_every_node: 2 x 2,
    a_server_waits_outside_the_library_for_the_stop_command: 2 x 2 + gpu,
    servers_serve_from_inside_finalize: 2 x 1 + gpu,
    the_scheduler_may_build_a_server_too: 1 x 1,
    data_waits_for_the_server_and_its_handler: 1 x 1 + gpu,
    apps_are_deleted_during_static_destruction: 1 x 1 + gpu,
    environment_init_overrides_the_process_environment: 1 x 1,
    a_failed_check_in_a_caller_can_be_caught: 1 x 1,
    late_customers_share_their_nodes_place: 2 x 1,
    every_role_may_start_a_late_customer: 2 x 1,
    workers_link_up_without_a_scheduler: 4 x 1,
    every_node_restarts_on_the_same_port: 2 x 1 + gpu,

    // The process.
    threads_and_descriptors_exist_only_between_start_and_finalize: 1 x 1,
    a_log_handler_takes_the_lines_and_may_throw: 1 x 1,
    signals_stay_as_they_were: 1 x 1 + gpu,
    descriptors_close_on_exec: 1 x 1,
    nothing_in_use_has_a_name_in_the_file_system: 1 x 1,
    a_forked_child_exits_without_harm: 1 x 1 + central,
    a_child_may_finalize_while_its_parent_uses_the_node: 1 x 1,
    a_fork_handler_may_wait_for_a_request: 2 x 1,
    an_idle_node_is_small: 1 x 1 + central,
    an_idle_node_sleeps: 1 x 1 + gpu,

    // Misuse.
    start_can_be_tried_again_after_a_bad_setting: 1 x 1,
    requests_before_start_and_after_finalize_are_refused: 1 x 1 + gpu,
    bad_arguments_are_refused_at_the_call: 1 x 2 + gpu,
    waiting_for_a_timestamp_never_issued_is_refused: 1 x 1,
    a_callback_cannot_wait_for_another_callback: 1 x 1 + gpu,
    a_reply_that_does_not_fit_fails_only_its_request: 1 x 1 + gpu,
    replies_that_would_shift_rows_fail_a_pull_without_lens: 1 x 2,
    a_handler_may_reject_a_request_which_fails_alone: 1 x 2,
    values_of_another_numeric_type_are_rejected_and_bytes_are_not: 1 x 1,
    a_push_of_another_type_leaves_the_receive_buffer_alone: 1 x 1,
    accept_refuses_a_sender_that_is_not_in_the_job: 1 x 1,
    handler_threads_that_cannot_be_had_are_refused: 1 x 1,
    a_second_reply_to_one_request_is_ignored: 1 x 1 + gpu,
}

over_every_transport!(
    sending_never_waits_for_the_peer + gpu,
    received_arrays_last_until_the_process_exits + gpu,
    one_value_may_have_int_max_bytes,
    a_higher_priority_overtakes_large_values_that_are_not_yet_sent + gpu,
);

fn sending_never_waits_for_the_peer(transport: Transport) {
    let mut job = Plan::new(transport, 1, 1, "sending_never_waits_for_the_peer").start().joined();
    job[Server(0)].freeze();
    job[Worker(0)].cue();
    job[Worker(0)].await_line("sent everything");
    job[Server(0)].thaw();
    job[Server(0)].await_line("received everything");
    job[Worker(0)].freeze();
    job[Server(0)].cue();
    job[Server(0)].await_line("sent everything");
    job[Worker(0)].thaw();
    job.expect_success();
}

fn a_higher_priority_overtakes_large_values_that_are_not_yet_sent(transport: Transport) {
    if transport.lacks("overtaking on the way") {
        return;
    }
    let case = "a_higher_priority_overtakes_large_values_that_are_not_yet_sent";
    let mut job = Plan::new(transport, 1, 1, case).start().joined();
    job[Server(0)].freeze();
    job[Worker(0)].cue();
    job[Worker(0)].await_line("sent everything");
    job[Server(0)].thaw();
    job.expect_success();
}

fn received_arrays_last_until_the_process_exits(transport: Transport) {
    let mut job = Plan::new(transport, 1, 1, "received_arrays_last_until_the_process_exits").start();
    job.expect_success();
    job[Server(0)].await_line("released at exit");
}

fn one_value_may_have_int_max_bytes(transport: Transport) {
    // This test may run over three transports at once.
    if has_memory(8) {
        Plan::new(transport, 1, 1, "one_value_may_have_int_max_bytes").start().expect_success();
    }
}

#[test]
fn some_test_names_every_case() {
    let sources = ["tests/rust/conformance", "tests/rust/harness"]
        .map(|folder| crate::manual::sources(&in_repository(folder)))
        .concat();
    let words: Vec<_> = sources.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
    let list = Process::run(&mut isolated(built("build/tests/conformance")), 0);
    list.await_line("round_trips");
    for case in list.lines_with("") {
        assert!(words.contains(&case.as_str()), "no test runs {case}");
    }
}
