//! The checks of GPUs, on the double of CUDA's driver.

use std::process::Command;

use super::Report;
use crate::harness::{built, cuda};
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

#[test]
#[ignore = "`make test-rdma` runs it"]
fn bytes_are_moved_over_rdma_and_compared() {
    let doctor = |faults| {
        let mut doctor = doctor_with(faults);
        doctor.env("LD_PRELOAD", built("build/tests/gpu_verbs.so"));
        doctor.envs([("CUDA_DOUBLE_DEVICES", "1"), ("PS_GPU_BUFFER_BYTES", "4MiB")]);
        doctor
    };
    Report::of(&mut doctor(""), 0).expect("gpu.rdma", "ok", &["from and to the memory of GPU 0", "dma-buf"]);
    Report::of(&mut doctor("no_dma_buf,no_flush"), 0).expect("gpu.rdma", "warning", &["cannot flush"]);
    Report::of(&mut doctor("no_dma_buf,writes_held,flushes_lost"), 1).expect(
        "gpu.rdma",
        "error",
        &["other bytes have arrived", "PS_GPU_RDMA=0"],
    );
}
