//! GPU arrays that are not what they say, and a driver that is missing or fails.

use std::fs;

use super::pair;
use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::Transport::{self, ShmRing, Tcp};
use crate::harness::cuda;

cases! {
    false_gpu_arrays_are_refused_at_the_call: 1,
    keys_and_lens_may_not_be_on_a_gpu: 1,
    an_empty_gpu_output_does_not_grow: 1,
}

over_every_link!(a_copy_that_fails_fails_the_job, a_copy_that_hangs_is_reported);

#[test]
fn a_missing_driver_is_named_at_the_call() {
    let plan = pair(Tcp, "gpu_arrays_are_refused_without_a_driver libcuda");
    // The loader gives up at a file that is no library, so these hide the host's driver.
    let folder = plan.folder.path().to_owned();
    for name in ["libcuda.so", "libcuda.so.1"] {
        fs::write(folder.join(name), "").unwrap();
    }
    plan.set("LD_LIBRARY_PATH", folder.display()).start().expect_success();
}

#[test]
fn a_driver_without_devices_is_named_at_the_call() {
    let plan = pair(ShmRing, "gpu_arrays_are_refused_without_a_driver CUDA_ERROR_NO_DEVICE");
    plan.set("CUDA_DOUBLE_DEVICES", 0).set("CUDA_VISIBLE_DEVICES", -1).start().expect_success();
}

#[test]
fn a_driver_that_cannot_start_is_named_at_the_call() {
    if cuda::has_double() {
        let plan = pair(Tcp, "gpu_arrays_are_refused_without_a_driver CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
        plan.set("CUDA_DOUBLE_FAULTS", "no_init").start().expect_success();
    }
}

fn a_copy_that_fails_fails_the_job(transport: Transport) {
    if !cuda::has_double() {
        return;
    }
    for (fault, error) in [("copies_fail", "ILLEGAL_ADDRESS"), ("copies_refused", "OUT_OF_MEMORY")] {
        for request in ["push", "pull"] {
            let mut job = pair(transport, &format!("has_a_gpu_copy_that_fails {request}:{fault}")).start();
            let codes = [(Worker(0), 0), (Server(0), 1), (Scheduler, 1)];
            job.expect_blame(&codes, Worker(0), &format!("CUDA_ERROR_{error}"));
        }
    }
}

fn a_copy_that_hangs_is_reported(transport: Transport) {
    if !cuda::has_double() {
        return;
    }
    for request in ["push", "pull"] {
        let plan = pair(transport, &format!("has_a_gpu_copy_that_hangs_until_the_cue {request}:copies_hang"));
        let mut job = plan.set("PS_STALL_WARNING", 0.2).start();
        let is_report = |line: &str| line.contains("CUDA") && !line.contains("will be staged");
        job[Worker(0)].expect_line(&[&job[Worker(0)].await_match("a report", is_report), "warning: "]);
        job[Worker(0)].cue();
        job.expect_success();
    }
}
