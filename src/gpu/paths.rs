//! The ways that values take to and from GPU memory, and how many bytes have taken each.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::wire::status::{GpuPath, GpuTraffic};

/// All but those of IPC and RDMA are staged, and say why. A peer's refusal carries the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Path {
    Ipc,
    Rdma,
    /// The link has no rendezvous.
    Streamed,
    Small,
    HostPeer,
    SwitchedOff,
    NoBuffer,
    Refused,
    NoPlace,
    Copied,
    IpcBuffered,
    RdmaBuffered,
}

const ALL: [(Path, &str); 12] = [
    (Path::Ipc, "both ends are on GPUs of one host"),
    (Path::Rdma, "the adapter has registered the GPU's memory"),
    (Path::Streamed, "the link is TCP"),
    (Path::Small, "the values are under 32 KiB"),
    (Path::HostPeer, "the other end has them in host memory, or stages them"),
    (Path::SwitchedOff, "PS_GPU_IPC or PS_GPU_RDMA is 0"),
    (Path::NoBuffer, "the memory is not pinned, and PS_GPU_BUFFER_BYTES had no room for them"),
    (Path::Refused, "a driver has refused, as the log of one end says"),
    (Path::NoPlace, "their place on the GPU was not yet known, or not yet free"),
    (Path::Copied, "the call had to copy them"),
    (Path::IpcBuffered, "the memory is not pinned, so they went through a device buffer"),
    (Path::RdmaBuffered, "the memory is not pinned, so they went through a device buffer"),
];

impl Path {
    /// A reason for staging, by its number.
    pub fn staged(number: u8) -> Option<Self> {
        ALL.get(usize::from(number)).map(|&(path, _)| path).filter(|path| path.kind() == GpuPath::Staged)
    }

    pub fn reason(self) -> &'static str {
        ALL[self as usize].1
    }

    pub fn kind(self) -> GpuPath {
        match self {
            Self::Ipc | Self::IpcBuffered => GpuPath::Ipc,
            Self::Rdma | Self::RdmaBuffered => GpuPath::Rdma,
            _ => GpuPath::Staged,
        }
    }
}

#[derive(Default)]
pub(crate) struct Tally([AtomicU64; ALL.len()]);

impl Tally {
    pub fn count(&self, path: Path, bytes: usize) {
        self.0[path as usize].fetch_add(bytes as u64, Relaxed);
    }

    fn rows(&self) -> impl Iterator<Item = (GpuPath, &'static str, u64)> {
        ALL.iter().map(|&(path, _)| (path.kind(), path.reason(), self.0[path as usize].load(Relaxed)))
    }

    pub fn total(&self, wanted: GpuPath) -> u64 {
        self.rows().filter(|&(path, ..)| path == wanted).map(|(.., bytes)| bytes).sum()
    }

    pub fn traffic(&self) -> Vec<GpuTraffic> {
        let used = self.rows().filter(|&(.., bytes)| bytes > 0);
        used.map(|(path, reason, bytes)| GpuTraffic { path, reason: reason.into(), bytes }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reasons_for_staging_come_back_from_their_numbers() {
        for (path, _) in ALL {
            assert_eq!(Path::staged(path as u8), Some(path).filter(|path| path.kind() == GpuPath::Staged));
        }
        assert_eq!(Path::staged(ALL.len() as u8), None);
    }
}
