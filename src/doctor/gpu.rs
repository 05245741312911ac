//! This host's GPUs, and the path that their memory takes on each kind of link. Each path is tried.

use std::process::Command;

use super::findings::{Findings, Level};
use super::settings::Subject;
use crate::base::error::{Error, Result};
use crate::gpu;
use crate::gpu::probe::Allocation;
use crate::gpu::{GpuMemory, Handle, SLOT_BYTES, probe};
use crate::memory::{Extent, Values};
use crate::message::NodeMemory;

/// How a neighbour's task for this section starts, and its answer if all went well.
pub(super) const TASK: &str = "gpu:";
const COPIES: &str = "copies";
/// Enough to fill several bounce buffers.
const BYTES: usize = 4 * SLOT_BYTES;

fn pattern() -> Vec<u8> {
    (0..BYTES).map(|index| (index % 251) as u8).collect()
}

fn check_pattern(allocation: &Allocation) -> Result<()> {
    let mut bytes = vec![0; BYTES];
    gpu::read(Values::Gpu(allocation.0), &mut bytes)?;
    if bytes == pattern() { Ok(()) } else { Err(Error::misuse("other bytes have come back")) }
}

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
        check_rdma(subject, memory, &allocation, findings);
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
    // SAFETY: the memory is new.
    unsafe { memory.write(Extent::Gpu(allocation.0), &pattern()) }?;
    check_pattern(&allocation)?;
    let model = probe::model(number)?;
    Ok((allocation, model))
}

fn check_ipc(subject: &Subject, allocation: &Allocation, mut neighbour: Command, findings: &mut Findings) {
    let (config, number) = (&subject.config, allocation.0.gpu);
    if !config.allows_shm || !config.gpu.allows_ipc {
        let why = if config.allows_shm { "PS_GPU_IPC=0" } else { "no link uses shared memory" };
        return findings.note("ipc", format_args!("GPU {number} does not use CUDA IPC, since {why}"));
    }
    let mut ask = || -> std::result::Result<String, String> {
        let block = gpu::plain_block(allocation.0).ok_or("the driver shares no memory between processes")?;
        let handle =
            block.export().map_err(|error| error.to_string())?.map(|byte| byte.to_string()).join(",");
        let output =
            neighbour.arg(format!("{TASK}{number},{handle}")).output().map_err(|cause| cause.to_string())?;
        Ok(if output.status.success() {
            String::from_utf8_lossy(&output.stdout).into()
        } else {
            output.status.to_string()
        })
    };
    match ask() {
        Ok(answer) if answer == COPIES => {
            findings.ok("ipc", format_args!("GPU {number} copies between processes of this host by CUDA IPC"))
        }
        Ok(why) | Err(why) => findings.warn(
            "ipc",
            format_args!("GPU {number} stages values between processes of this host, since CUDA IPC fails: {why}"),
            "use the default compute mode, and run containers with --ipc=host --pid=host. Or accept it with PS_GPU_IPC=0",
        ),
    }
}

fn check_rdma(subject: &Subject, memory: &NodeMemory, allocation: &Allocation, findings: &mut Findings) {
    let number = allocation.0.gpu;
    if !memory.registry.has_devices() {
        return;
    }
    if !subject.config.gpu.allows_rdma {
        return findings
            .note("rdma", format_args!("GPU {number} stages values for RDMA, since PS_GPU_RDMA=0"));
    }
    let block = gpu::plain_block(allocation.0).ok_or_else(|| "the driver shares no memory".to_owned());
    match block.and_then(|block| memory.registry.gpu.register(&block)) {
        Ok((_, means)) => findings.ok("rdma", format_args!("RDMA uses the memory of GPU {number} in place, by {means}")),
        Err(why) => findings.warn(
            "rdma",
            format_args!("GPU {number} stages values for RDMA, since its memory cannot be registered. {why}"),
            "use NVIDIA's open kernel module on Linux 5.12 or later, or modprobe nvidia-peermem. Or accept it with PS_GPU_RDMA=0",
        ),
    }
}

/// The second process's part: copies from the handle in `task`, on the GPU that it names first.
pub(super) fn be_neighbour(task: &str) -> String {
    let copy = || {
        let malformed = || Error::misuse("the task is malformed");
        let (number, handle) = task.split_once(',').ok_or_else(malformed)?;
        let handle: Vec<u8> = handle.split(',').flat_map(str::parse).collect();
        let handle = Handle::try_from(handle).map_err(|_| malformed())?;
        let allocation = Allocation::new(number.parse().map_err(|_| malformed())?, BYTES)?;
        // SAFETY: the memory is new, and the mapping outlasts the copy.
        unsafe { allocation.copy_from(&handle) }?;
        check_pattern(&allocation)
    };
    copy().map_or_else(|error| error.to_string(), |()| COPIES.into())
}
