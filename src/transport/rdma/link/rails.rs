//! The rails of a link, in the order that both ends know.

use std::ops::Deref;
use std::sync::OnceLock;

use crate::gpu::pci_address;
use crate::transport::rdma::pairing::MOST_PATHS;
use crate::transport::rdma::rail::Rail;
use crate::transport::rdma::topology::Place;
use crate::transport::rdma::verbs::Region;

/// A key for each path.
pub(super) type Keys = [u32; MOST_PATHS];

/// One bit for each path.
pub(super) type Paths = u8;

/// A path is a pair of ports. It has one rail, or several in a row.
pub(crate) struct Rails {
    all: Vec<Rail>,
    /// By rail.
    paths: Vec<usize>,
    for_frames: usize,
    /// By the GPU's number, from its first values on.
    nearest_to_gpu: [OnceLock<Paths>; 16],
}

impl Rails {
    /// `turn` picks the rail for frames.
    pub(in crate::transport::rdma) fn new(all: Vec<Rail>, turn: usize) -> Result<Self, String> {
        let by_path = all.chunk_by(|one, other| one.ports().eq(other.ports())).enumerate();
        let paths: Vec<_> = by_path.flat_map(|(path, rails)| rails.iter().map(move |_| path)).collect();
        match paths.last() {
            Some(&last) if last < MOST_PATHS => {
                Ok(Self { for_frames: turn % all.len(), all, paths, nearest_to_gpu: Default::default() })
            }
            _ => Err(format!("a link takes 1 to {MOST_PATHS} pairs of ports")),
        }
    }

    /// The rail that carries the stream, both ways.
    pub(super) fn for_frames(&self) -> &Rail {
        &self.all[self.for_frames]
    }

    pub(super) fn path_for_frames(&self) -> usize {
        self.paths[self.for_frames]
    }

    pub(super) fn path_of(&self, rail: usize) -> usize {
        self.paths[rail]
    }

    /// The first rail of each path.
    pub(super) fn by_path(&self) -> impl Iterator<Item = &Rail> + Clone {
        (0..self.len())
            .filter(|&rail| rail == 0 || self.paths[rail - 1] != self.paths[rail])
            .map(|rail| &self.all[rail])
    }

    /// The part of its path's speed that a rail has.
    pub(super) fn mbps_of(&self, rail: usize) -> u32 {
        let sharing = self.paths.iter().filter(|&&path| path == self.paths[rail]).count();
        (self.all[rail].agreed(|port| port.mbps) / sharing as u32).max(1)
    }

    /// The paths for memory of the host, or else of this GPU. An adapter reaches a GPU at full speed only through a switch
    /// that they share.
    pub(super) fn nearest_to(&self, gpu: Option<u32>) -> Paths {
        let known = gpu.and_then(|gpu| Some((gpu, self.nearest_to_gpu.get(gpu as usize)?)));
        let Some((gpu, nearest)) = known else { return Paths::MAX };
        *nearest.get_or_init(|| {
            let Some(place) = pci_address(gpu).map(|address| Place::on_pci(&address)) else {
                return Paths::MAX;
            };
            let are_nearest = place.nearest(self.by_path().map(|rail| &rail.nic.place));
            are_nearest.enumerate().map(|(path, is_nearest)| Paths::from(is_nearest) << path).sum()
        })
    }

    /// `regions` are by device.
    pub(super) fn keys(&self, regions: &[Region], key: fn(&Region) -> u32) -> Keys {
        let mut keys = Keys::default();
        keys.iter_mut().zip(self.by_path()).for_each(|(own, rail)| *own = key(&regions[rail.nic.index]));
        keys
    }
}

impl Deref for Rails {
    type Target = [Rail];

    fn deref(&self) -> &[Rail] {
        &self.all
    }
}
