//! Where GPU values land, by which path, and what happens when the fastest is not to be had.

use super::{alone, pair, plan};
use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::Transport::{self, ShmDirect, ShmRing, Tcp};
use crate::harness::{Job, Plan, cuda, skip};

cases! {
    gpu_values_of_every_size_stay_within_their_arrays: 1 + central,
    a_gpu_push_lands_on_the_host_whatever_its_destination: 1,
    a_gpu_receive_buffer_may_be_described_as_a_destination: 1,
}

over_every_link!(small_pools_change_no_result, freed_blocks_are_never_stale);

/// One push and one pull between memory of these kinds: "host", "pinned", one of `UNPINNED`, or the number of a device.
pub fn between(transport: Transport, on_worker: &str, on_server: &str) -> Plan {
    let case = |memory| format!("says_which_gpu_paths_a_push_and_a_pull_take {memory}");
    pair(transport, &case(on_worker)).cast(Server(0), &case(on_server))
}

/// Runs a plan of `between`. `paths` says how many of its two transfers take which path, on the worker and the server.
#[track_caller]
pub fn expect_paths(plan: Plan, paths: [&str; 2]) -> Job {
    let mut job = plan.start();
    job.expect_success();
    let said = [Worker(0), Server(0)].map(|node| job[node].await_line("paths:"));
    assert_eq!(said.each_ref().map(|line| line["paths:".len()..].trim()), paths);
    job
}

fn over_shared_memory(test: fn(Transport)) {
    ShmDirect.run(test);
    ShmRing.run(test);
}

#[test]
fn gpus_of_one_host_use_ipc() {
    over_shared_memory(|transport| {
        let job = expect_paths(between(transport, "0", "0"), ["2 ipc", "2 ipc"]);
        for node in job.nodes() {
            assert_eq!(job[node].lines_with("] warning: "), [""; 0], "on {node}");
        }
    });
}

#[test]
fn so_do_the_two_nodes_of_a_joint_process() {
    over_shared_memory(|transport| {
        let plan = pair(transport, "says_which_gpu_paths_a_joint_process_takes").without(Server(0));
        let mut job = plan.cast(Scheduler, "round_trips").set("DMLC_RANK", "").start();
        job.expect_success();
        assert_eq!(job[Worker(0)].lines_with("paths:"), ["paths: 2 ipc"; 2]);
    });
}

#[test]
fn the_ends_may_be_on_different_gpus() {
    if alone("says_how_many_gpus_there_are").await_line("GPUs: ") == "GPUs: 1" {
        return skip("it needs two GPUs");
    }
    expect_paths(between(Tcp, "1", "0"), ["2 staged", "2 staged"]);
    // Real GPUs need not be able to reach each other.
    if cuda::is_real() {
        between(ShmRing, "0", "1").start().expect_success();
    } else {
        expect_paths(between(ShmRing, "0", "1"), ["2 ipc", "2 ipc"]);
    }
}

#[test]
fn tcp_stages_through_the_pinned_pool() {
    let job = expect_paths(between(Tcp, "0", "0"), ["2 staged", "2 staged"]);
    for node in [Worker(0), Server(0)] {
        job[node].expect_line(&["staged because", "TCP"]);
        job[node].await_line("pinned MiB: 64.");
    }
}

#[test]
fn a_peer_with_host_memory_is_staged_for() {
    over_shared_memory(|transport| {
        let job = expect_paths(between(transport, "0", "host"), ["2 staged", ""]);
        job[Worker(0)].expect_line(&["staged because", "host memory"]);
        job[Server(0)].await_line("pinned MiB: 0.");
        expect_paths(between(transport, "host", "0"), ["", "2 staged"]);
    });
}

/// The kinds of memory that are copied through the library's device buffers.
pub const UNPINNED: [&str; 4] = ["0", "managed", "async", "expandable"];

/// Checks whether the worker of `between` has used its own memory in place.
#[track_caller]
pub fn expect_in_place(job: &Job, is_in_place: bool) {
    let through_buffers = job[Worker(0)].lines_with("through a device buffer");
    assert_eq!(through_buffers.is_empty(), is_in_place, "{through_buffers:?}");
    if !cuda::is_real() {
        let said = job[Worker(0)].await_line("its memory was ");
        assert_eq!(said, if is_in_place { "its memory was shared" } else { "its memory was never shared" });
    }
}

#[test]
fn memory_of_any_allocator_goes_by_ipc_and_is_never_exported() {
    for memory in UNPINNED {
        expect_in_place(&expect_paths(between(ShmRing, memory, memory), ["2 ipc"; 2]), false);
    }
}

#[test]
fn memory_that_is_pinned_or_said_to_be_stable_is_exported() {
    for (memory, is_stable) in [("pinned", 0), ("0", 1)] {
        let plan = between(ShmRing, memory, "0").set("PS_STABLE_BUFFERS", is_stable);
        expect_in_place(&expect_paths(plan.set("PS_GPU_BUFFER_BYTES", 0), ["2 ipc"; 2]), true);
    }
}

#[test]
fn what_the_device_buffers_cannot_hold_is_staged() {
    for bytes in ["0", "2MiB"] {
        let plan = between(ShmRing, "0", "0").set("PS_GPU_BUFFER_BYTES", bytes);
        // The server answers from its receive buffer.
        let job = expect_paths(plan, ["1 ipc 1 staged"; 2]);
        job[Worker(0)].expect_line(&["PS_GPU_BUFFER_BYTES", "staged because"]);
    }
}

#[test]
fn a_gpu_without_room_for_device_buffers_stages_with_a_warning() {
    if cuda::has_double() {
        let plan = between(ShmRing, "0", "0").set("PS_GPU_BUFFER_BYTES", "64GiB");
        let job = expect_paths(plan, ["1 ipc 1 staged"; 2]);
        job[Worker(0)].expect_line(&["] warning: ", "device buffers", "CUDA_ERROR_OUT_OF_MEMORY"]);
    }
}

#[test]
fn either_end_can_switch_ipc_off() {
    for node in [Worker(0), Server(0)] {
        let plan = between(ShmRing, "0", "0").set_on(node, "PS_GPU_IPC", 0);
        expect_paths(plan, ["2 staged", "2 staged"])[node].expect_line(&["PS_GPU_IPC", "staged because"]);
    }
}

#[test]
fn what_the_driver_will_not_share_is_staged_with_one_warning() {
    if !cuda::has_double() {
        return;
    }
    over_shared_memory(|transport| {
        for (fault, call) in [("no_ipc_export", "cuIpcGetMemHandle"), ("no_ipc_import", "cuIpcOpenMemHandle")]
        {
            // The other direction still works.
            let plan = between(transport, "0", "0").set_on(Worker(0), "CUDA_DOUBLE_FAULTS", fault);
            let job = expect_paths(plan, ["1 ipc 1 staged", "1 ipc 1 staged"]);
            job[Worker(0)].expect_line(&["] warning: ", "CUDA IPC", call]);
            assert_eq!(job[Worker(0)].lines_with("] warning: ").len(), 1);
        }
    });
}

#[test]
fn memory_that_cannot_be_pinned_is_done_without() {
    if cuda::has_double() {
        let job =
            expect_paths(between(Tcp, "0", "0").set("CUDA_DOUBLE_FAULTS", "no_pinned"), ["2 staged"; 2]);
        job[Worker(0)].expect_line(&["] warning: ", "pageable", "cuMemHostAlloc"]);
        job[Worker(0)].await_line("pinned MiB: 0.");
    }
}

fn small_pools_change_no_result(transport: Transport) {
    for (pinned, on_device) in [("0", "0"), ("512KiB", "4MiB"), ("", "")] {
        let plan = plan(transport, 2, 2, "many_gpu_values_are_in_flight_at_once");
        plan.set("PS_GPU_POOL_BYTES", pinned).set("PS_GPU_BUFFER_BYTES", on_device).start().expect_success();
    }
}

/// A job whose blocks are not pinned, one that pins them, and one that says that they are stable. All free them.
pub fn plans_that_free_blocks(transport: Transport) -> [Plan; 3] {
    [("", 0), ("pinned", 0), ("", 1)].map(|(variant, is_stable)| {
        pair(transport, &format!("gpu_blocks_that_are_freed_and_made_again_are_never_stale {variant}"))
            .set("PS_STABLE_BUFFERS", is_stable)
    })
}

fn freed_blocks_are_never_stale(transport: Transport) {
    for plan in plans_that_free_blocks(transport) {
        let mut job = plan.start();
        job.expect_success();
        // Staging alone would hide a stale mapping. Some values are staged while one is being closed.
        if matches!(transport, ShmDirect | ShmRing) {
            assert!(job.gpu_paths().contains(&"ipc"));
        }
    }
}

#[test]
fn mappings_are_closed_beside_the_poller_once_their_blocks_are_unpinned_freed_or_left() {
    if !cuda::has_double() {
        return;
    }
    for variant in ["unpins", "frees"] {
        let mut job = pair(ShmRing, &format!("mappings_of_a_peers_gpu_blocks_are_closed {variant}")).start();
        job[Worker(0)].await_line("closed the freed block");
        job[Server(0)].cue();
        job[Server(0)].await_line("finalized");
        job[Worker(0)].cue();
        job[Worker(0)].expect_exit(0);
        job[Server(0)].cue();
        job.expect_success();
    }
}
