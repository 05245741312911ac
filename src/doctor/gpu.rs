//! This host's GPUs, and the path that their memory takes on each kind of link. Bytes are moved on each, and compared.

use std::process::Command;

use super::findings::{Findings, Level};
use super::gpu_pattern::{BYTES, WRONG};
use super::settings::Subject;
use super::{gpu_job, gpu_pattern};
use crate::base::error::{Error, Result};
use crate::gpu;
use crate::gpu::probe::Allocation;
use crate::gpu::{GpuMemory, Handle, probe};
use crate::message::NodeMemory;

/// How a neighbour's task for this section starts, and its answer if all went well.
pub(super) const TASK: &str = "gpu:";
const COPIES: &str = "copies";
/// In a task, in place of a handle.
const OVER_RDMA: &str = "rdma";

/// `memory` has the RDMA devices, if there are any.
pub(super) fn examine(
    subject: &Subject,
    memory: &NodeMemory,
    neighbour: &dyn Fn() -> Command,
    findings: &mut Findings,
) {
    if subject.is_scheduler() {
        return findings.note("driver", "not checked, since this node does not use GPUs");
    }
    let count = match probe::driver() {
        None => return findings.note("driver", "there is no CUDA driver, so arrays must be in host memory"),
        Some(Err(error)) => {
            let fix =
                "for arrays in GPU memory, mend what nvidia-smi reports, and check CUDA_VISIBLE_DEVICES";
            return findings.add(Level::Note, "driver", format_args!("no GPU can be used: {error}"), fix);
        }
        Some(Ok((version, count))) => {
            findings.ok("driver", format_args!("the driver is that of CUDA {version}. GPUs: {count}"));
            count
        }
    };
    memory.gpu.configure(subject.config.gpu);
    for number in 0..count {
        let (allocation, model) = match stage(memory, number) {
            Ok(filled) => filled,
            Err(error) => {
                let text = format_args!("GPU {number} cannot be used: {error}");
                findings.warn(
                    "staging",
                    text,
                    "see in nvidia-smi whether it is full, or another process's alone",
                );
                continue;
            }
        };
        findings.ok(
            "staging",
            format_args!("GPU {number} ({model}) takes values from host memory, and gives them back"),
        );
        check_ipc(subject, &allocation, neighbour(), findings);
        check_rdma(subject, memory, &allocation, neighbour(), findings);
    }
    for warning in memory.gpu.take_warnings() {
        findings.warn("pinned_pool", warning, "lower PS_GPU_POOL_BYTES, or raise the container's memory");
    }
    if GpuMemory::pinned_bytes() > 0 {
        let size = super::binary_size(GpuMemory::pinned_bytes() as u64);
        findings.ok(
            "pinned_pool",
            format_args!("TCP links, and all that cannot go directly, use {size} of pinned memory"),
        );
    }
}

/// Copies the pattern to a GPU and back. Returns the memory that has it, and the GPU's model.
fn stage(memory: &NodeMemory, number: u32) -> Result<(Allocation, String)> {
    let allocation = Allocation::new(number, BYTES)?;
    gpu_pattern::fill(memory, &allocation, 0)?;
    gpu_pattern::check(&allocation, 0)?;
    let model = probe::model(number)?;
    Ok((allocation, model))
}

/// Has a second process try a path on this GPU. The error is what went wrong.
fn ask(mut neighbour: Command, number: u32, what: &str) -> std::result::Result<(), String> {
    let output =
        neighbour.arg(format!("{TASK}{number},{what}")).output().map_err(|cause| cause.to_string())?;
    match String::from_utf8_lossy(&output.stdout) {
        _ if !output.status.success() => Err(output.status.to_string()),
        answer if answer == COPIES => Ok(()),
        answer => {
            // A node that stages values says why in its log.
            let log = String::from_utf8_lossy(&output.stderr);
            let why = log
                .lines()
                .find_map(|line| line.find("some values in GPU memory").map(|start| &line[start..]));
            Err(why.filter(|_| answer != WRONG).unwrap_or(&answer).into())
        }
    }
}

fn check_ipc(subject: &Subject, allocation: &Allocation, neighbour: Command, findings: &mut Findings) {
    let (config, number) = (&subject.config, allocation.0.gpu);
    if !config.allows_shm || !config.gpu.allows_ipc {
        let why = if config.allows_shm { "PS_GPU_IPC=0" } else { "no link uses shared memory" };
        return findings.note("ipc", format_args!("GPU {number} does not use CUDA IPC, since {why}"));
    }
    let copy = || {
        let block = gpu::plain_block(allocation.0).ok_or("the driver shares no memory between processes")?;
        let handle = block.export().map_err(|error| error.to_string())?;
        ask(neighbour, number, &handle.map(|byte| byte.to_string()).join(","))
    };
    match copy() {
        Ok(()) => findings.ok("ipc", format_args!("GPU {number} copies between processes of this host by CUDA IPC")),
        Err(why) if why == WRONG => report_wrong_bytes(findings, "ipc", number, "PS_GPU_IPC"),
        Err(why) => findings.warn(
            "ipc",
            format_args!("GPU {number} stages values between processes of this host, since CUDA IPC fails: {why}"),
            "use the default compute mode, and run containers with --ipc=host --pid=host. Or accept it with PS_GPU_IPC=0",
        ),
    }
}

/// An error, since a job would not notice.
fn report_wrong_bytes(findings: &mut Findings, path: &'static str, number: u32, switch: &str) {
    let text = format_args!("on GPU {number}, {WRONG} by {path} than were sent");
    findings.add(
        Level::Error,
        path,
        text,
        format_args!("set {switch}=0, and report this with the output of pslite doctor"),
    );
}

fn check_rdma(
    subject: &Subject,
    memory: &NodeMemory,
    allocation: &Allocation,
    neighbour: Command,
    findings: &mut Findings,
) {
    let number = allocation.0.gpu;
    if !memory.registry.has_devices() {
        return;
    }
    if !subject.config.gpu.allows_rdma {
        return findings
            .note("rdma", format_args!("GPU {number} stages values for RDMA, since PS_GPU_RDMA=0"));
    }
    let block = gpu::plain_block(allocation.0).ok_or_else(|| "the driver shares no memory".to_owned());
    let means = match block.and_then(|block| memory.registry.gpu.register(&block)) {
        Ok((_, means)) => means,
        Err(why) => return findings.warn(
            "rdma",
            format_args!("GPU {number} stages values for RDMA, since its memory cannot be registered. {why}"),
            "use NVIDIA's open kernel module on Linux 5.12 or later, or modprobe nvidia-peermem. Or accept it with PS_GPU_RDMA=0",
        ),
    };
    match ask(neighbour, number, OVER_RDMA) {
        Ok(()) => findings.ok("rdma", format_args!("RDMA moves values from and to the memory of GPU {number}, by {means}")),
        Err(why) if why == WRONG => report_wrong_bytes(findings, "rdma", number, "PS_GPU_RDMA"),
        Err(why) => findings.warn(
            "rdma",
            format_args!("RDMA takes the memory of GPU {number} by {means}, but has not moved values there: {why}"),
            "check that the IOMMU and PCIe's ACS let the adapter reach the GPU. Or stage values with PS_GPU_RDMA=0",
        ),
    }
}

/// The second process's part, on the GPU that `task` names first: runs a job over RDMA, or copies from a handle.
pub(super) fn be_neighbour(task: &str) -> String {
    let copy = || {
        let malformed = || Error::misuse("the task is malformed");
        let (number, what) = task.split_once(',').ok_or_else(malformed)?;
        let number = number.parse().map_err(|_| malformed())?;
        if what == OVER_RDMA {
            return gpu_job::run(number);
        }
        let handle: Vec<u8> = what.split(',').flat_map(str::parse).collect();
        let handle = Handle::try_from(handle).map_err(|_| malformed())?;
        let allocation = Allocation::new(number, BYTES)?;
        // SAFETY: the memory is new, and the mapping outlasts the copy.
        unsafe { allocation.copy_from(&handle) }?;
        gpu_pattern::check(&allocation, 0)
    };
    copy().map_or_else(|error| error.to_string(), |()| COPIES.into())
}
