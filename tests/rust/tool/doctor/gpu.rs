//! The checks of GPUs, on the double of CUDA's driver.

use std::process::Command;

use super::Report;
use crate::harness::cuda;
use crate::program::pslite;

fn doctor_with(faults: &str) -> Command {
    let mut doctor = pslite("doctor --json");
    doctor.envs([cuda::double()]).env("CUDA_DOUBLE_FAULTS", faults);
    doctor
}

#[test]
fn each_gpu_has_its_paths_tried() {
    Report::of(&mut doctor_with(""), 0)
        .expect("gpu.driver", "ok", &["CUDA 12.9", "GPUs: 2"])
        .expect("gpu.staging", "ok", &["GPU 0 (Test double 0)"])
        .expect("gpu.ipc", "ok", &["GPU 1 copies between processes"])
        .expect("gpu.pinned_pool", "ok", &["64.0 MiB"]);
    Report::of(doctor_with("").env("PS_GPU_IPC", "0"), 0).expect("gpu.ipc", "note", &["PS_GPU_IPC=0"]);
}

#[test]
fn what_the_driver_refuses_is_named_with_its_error() {
    for (fault, check, level, cause) in [
        ("no_init", "gpu.driver", "note", "cuInit has failed"),
        ("no_pinned", "gpu.pinned_pool", "warning", "cuMemHostAlloc has failed"),
        ("no_ipc_export", "gpu.ipc", "warning", "cuIpcGetMemHandle has failed"),
        ("no_ipc_import", "gpu.ipc", "warning", "cuIpcOpenMemHandle_v2 has failed"),
        ("copies_fail", "gpu.staging", "warning", "GPU 0 cannot be used"),
    ] {
        Report::of(&mut doctor_with(fault), 0).expect(check, level, &[cause, "CUDA_ERROR_"]);
    }
}

#[test]
#[ignore = "`make test-rdma` runs it"]
fn memory_that_rdma_cannot_register_is_found() {
    Report::of(&mut doctor_with("no_dma_buf"), 0).expect(
        "gpu.rdma",
        "warning",
        &["GPU 0 stages values for RDMA", "dma-buf: CUDA offers none", "ibv_reg_mr", "PS_GPU_RDMA=0"],
    );
}
