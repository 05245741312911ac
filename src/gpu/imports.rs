//! The blocks of GPU memory that a peer on this host has exported. Each is mapped once for each GPU that copies from it.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::cuda::{Copying, Gpu, Handle, Mapping, span, unless_shut_down};
use super::exports::MAX_EXPORTS;
use super::paths::Path;
use super::staging::{GpuMemory, Setback};
use crate::base::error::Error;
use crate::memory::GpuSpan;
use crate::wire::Malformed;

/// Copies from each address on a GPU to its span. Up to `N` copies run at once.
///
/// # Safety
/// All those bytes are left to the copies until it returns.
pub(crate) unsafe fn copy_between_gpus<const N: usize>(
    copies: impl Iterator<Item = (usize, GpuSpan)>,
) -> Result<(), Error> {
    // SAFETY: as the caller promises. Dropping a copy waits for it.
    let started = copies.map(|(from, into)| unsafe { span::start_copy(into, from) });
    let started = started.collect::<Result<ArrayVec<_, N>, _>>();
    unless_shut_down(started.and_then(|all| all.into_iter().try_for_each(Copying::wait)))
}

struct Imported {
    /// In the peer's process.
    addresses: Range<u64>,
    handle: Handle,
    /// By GPU, and `None` if the driver has refused.
    mappings: Vec<(u32, Option<Arc<Mapping>>)>,
}

/// Where this process finds some values of the peer's.
pub(crate) struct Import {
    pub start: usize,
    /// Keeps them there.
    pub mapping: Option<Arc<dyn Any + Send + Sync>>,
}

#[derive(Default)]
pub(crate) struct Imports(HashMap<u64, Imported>);

impl Imports {
    pub fn add(&mut self, block: u64, start: u64, len: u64, handle: Handle) -> Result<(), Malformed> {
        if self.0.len() >= MAX_EXPORTS {
            return Err(Malformed(format!("more than {MAX_EXPORTS} blocks are exported")));
        }
        if self.0.contains_key(&block) {
            return Err(Malformed(format!("block {block} is exported twice")));
        }
        self.0.insert(
            block,
            Imported { addresses: start..start.saturating_add(len), handle, mappings: Vec::new() },
        );
        Ok(())
    }

    pub fn remove(&mut self, block: u64) {
        self.0.remove(&block);
    }

    pub fn check(&self, block: u64, address: u64, len: u64) -> Result<(), Malformed> {
        let holds = |Imported { addresses, .. }: &Imported| {
            addresses.start <= address && address.checked_add(len).is_some_and(|end| end <= addresses.end)
        };
        match self.0.get(&block) {
            Some(imported) if holds(imported) => Ok(()),
            _ => Err(Malformed(format!("{len} bytes at {address:#x} are in no exported block"))),
        }
    }

    /// Lets this GPU reach values that have passed `check`, or says why they are to be staged. CUDA maps nothing into
    /// the process that has exported it, so the other node of that process needs `is_own`.
    pub fn open(
        &mut self,
        memory: &GpuMemory,
        block: u64,
        address: u64,
        gpu: u32,
        is_own: bool,
    ) -> Result<Import, Path> {
        let Imported { addresses, handle, mappings } = self.0.get_mut(&block).ok_or(Path::Refused)?;
        if is_own {
            return Ok(Import { start: address as usize, mapping: None });
        }
        let index = mappings.iter().position(|&(number, _)| number == gpu).unwrap_or(mappings.len());
        if index == mappings.len() {
            let (may_pass, opened) =
                (Mapping::is_any_closing(), Gpu::get(gpu).and_then(|gpu| Mapping::open(gpu, handle)));
            if opened.is_err() && may_pass {
                return Err(Path::NoPlace);
            }
            let advice = "Each process must see the other's GPU, and two GPUs must reach each other (nvidia-smi topo -p2p r)";
            let opened =
                opened.map_err(|error| memory.complain(Setback::Ipc, format_args!("{error}. {advice}")));
            mappings.push((gpu, opened.ok().map(Arc::new)));
        }
        let mapping = mappings[index].1.clone().ok_or(Path::Refused)?;
        let start = mapping.start.wrapping_add(address.wrapping_sub(addresses.start) as usize);
        Ok(Import { start, mapping: Some(mapping) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_must_lie_within_a_block_that_is_still_exported() {
        let mut imports = Imports::default();
        imports.add(7, 1000, 100, [0; 64]).unwrap();
        assert!(imports.check(7, 1000, 100).is_ok() && imports.check(7, 1099, 1).is_ok());
        for (block, address, len) in [(8, 1000, 1), (7, 999, 2), (7, 1001, 100), (7, 1001, u64::MAX)] {
            assert!(imports.check(block, address, len).is_err(), "{len} bytes at {address} of block {block}");
        }
        assert!(imports.add(7, 0, u64::MAX, [0; 64]).is_err());
        imports.remove(7);
        assert!(imports.check(7, 1000, 1).is_err());
    }

    #[test]
    fn a_peer_cannot_export_without_end() {
        let mut imports = Imports::default();
        let accepted = (0..).take_while(|&block| imports.add(block, 0, 1, [0; 64]).is_ok()).count();
        assert_eq!(accepted, MAX_EXPORTS);
    }
}
