//! The registered memory through which a link copies. No other link shares it, so none can starve another.

use std::io;
use std::ptr::NonNull;

use super::rails::{Keys, Rails};
use crate::base::sys::locked::{explain_refusal, map_for_pinning};
use crate::memory::UnforkedMap;
use crate::transport::rdma::nic::Kind;
use crate::transport::rdma::sizing::Plan;
use crate::transport::rdma::verbs::{Access, Region, Slice, Work};
use crate::wire::control::StagingOffer;

/// The parts of the memory, in their order.
#[derive(Clone, Copy)]
pub(super) enum Area {
    /// The peer reads values from these.
    OutgoingBlocks,
    /// Values are read into these.
    IncomingBlocks,
    ReceiveBuffers,
    SendSlots,
}

struct Memory {
    /// By path.
    regions: Vec<Region>,
    map: UnforkedMap,
}

impl Memory {
    fn new(rails: &Rails, len: usize) -> io::Result<Self> {
        let map = UnforkedMap::new(map_for_pinning(len)?)?;
        let start = map.as_ptr().expose_provenance();
        // SAFETY: the peer may only read, and finds nothing that is not for it or from it.
        let regions =
            rails.by_path().map(|rail| unsafe { rail.nic.domain.register(start..start + len, Access::Read) });
        Ok(Self { regions: regions.collect::<io::Result<_>>()?, map })
    }
}

/// A link's rails with their staging memory, ready for the peer's first send.
pub(crate) struct StagedRails {
    /// First, so that they are halted before the memory goes.
    pub rails: Rails,
    pub(super) plan: Plan,
    memory: Memory,
}

impl StagedRails {
    /// Takes less than `plan` if the devices or the kernel refuse that.
    pub(in crate::transport::rdma) fn new(rails: Rails, mut plan: Plan) -> Result<Self, String> {
        let memory = loop {
            match (Memory::new(&rails, plan.staging_bytes()), plan.smaller(&Plan::LEAST)) {
                (Ok(memory), _) => break memory,
                (Err(_), Some(smaller)) => plan = smaller,
                (Err(cause), None) => {
                    let why = explain_refusal(plan.staging_bytes() as u64, &cause);
                    return Err(format!("not even the smallest pool fits: {why}"));
                }
            }
        };
        let staged = Self { rails, plan, memory };
        // SAFETY: the buffers are new.
        (0..plan.buffers()).for_each(|buffer| unsafe { staged.post_receive(buffer.into()) });
        let rail = staged.rails.for_frames();
        rail.failure().map_or(Ok(()), |why| Err(rail.blame(why)))?;
        Ok(staged)
    }

    pub fn offer(&self) -> StagingOffer {
        StagingOffer {
            credits: self.plan.credits,
            buffer_bytes: self.plan.buffer_bytes as u32,
            blocks: self.plan.blocks,
            block_bytes: self.plan.block_bytes as u32,
            first_block: self.memory.map.as_ptr().addr() as u64,
            keys: self.memory.regions.iter().map(|region| region.remote_key).collect(),
        }
    }

    /// Counted once for each registration.
    pub(super) fn registered_bytes(&self) -> usize {
        self.memory.map.len() * self.memory.regions.len()
    }

    pub(super) fn local_keys(&self) -> Keys {
        std::array::from_fn(|path| self.memory.regions.get(path).map_or(0, |region| region.local_key))
    }

    /// The first `len` bytes of an area's element. The elements are used in turn, so `number` wraps around.
    pub(super) fn bytes(&self, area: Area, number: u64, len: usize) -> NonNull<[u8]> {
        let Plan { blocks, block_bytes, slots, buffer_bytes, .. } = self.plan;
        let areas = [
            (blocks, block_bytes),
            (blocks, block_bytes),
            (self.plan.buffers(), buffer_bytes),
            (slots, buffer_bytes),
        ];
        let before: usize = areas[..area as usize].iter().map(|&(count, size)| count as usize * size).sum();
        let (count, size) = areas[area as usize];
        assert!(len <= size);
        let start =
            self.memory.map.as_mut_ptr().wrapping_add(before + (number % u64::from(count)) as usize * size);
        NonNull::slice_from_raw_parts(NonNull::new(start).expect("a mapping is not null"), len)
    }

    /// Those bytes, for work on the rail of the frames.
    pub(super) fn slice(&self, area: Area, number: u64, len: usize) -> Slice {
        Slice(self.bytes(area, number, len), self.memory.regions[self.rails.path_for_frames()].local_key)
    }

    /// # Safety
    /// The buffer is the next in turn and the caller's, who gives it up.
    pub(super) unsafe fn post_receive(&self, number: u64) {
        let buffer = self.slice(Area::ReceiveBuffers, number, self.plan.buffer_bytes);
        // SAFETY: as the caller promises, and the queue has room for every buffer.
        unsafe { self.rails.for_frames().post(Kind::Receive, Work::Receive, buffer) };
    }
}
