//! The allocations on GPUs that one peer on this host may map by CUDA IPC.

use std::ops::Range;

use super::blocks::Blocks;
use super::cuda::{Handle, span};
use super::paths::Path;
use super::staging::{GpuMemory, Setback};
use crate::memory::GpuSpan;

/// How many allocations a link may have exported at once. Part of the protocol.
pub(super) const MAX_EXPORTS: usize = 1 << 16;

/// What the peer must be told.
pub(crate) enum Change {
    Exported { id: u64, addresses: Range<usize>, handle: Handle },
    Revoked { id: u64 },
}

/// With each allocation, whether the driver has agreed to export it.
#[derive(Default)]
pub(crate) struct Exports(Blocks<bool>);

impl Exports {
    /// Exports the allocation of these values unless the peer has it. Returns its id, or why they are staged.
    pub fn export(&mut self, memory: &GpuMemory, vals: GpuSpan, tell: impl Fn(Change)) -> Result<u64, Path> {
        if !memory.settings().allows_ipc {
            return Err(Path::SwitchedOff);
        }
        let block = span::plain_block(vals).ok_or(Path::Allocator)?;
        if let Some(&is_exported) = self.0.get(&block) {
            return if is_exported { Ok(block.id) } else { Err(Path::Refused) };
        }
        // First, since the peer cannot map an allocation while it has an earlier one at its addresses.
        self.0.remove_under(&block, |old| tell(Change::Revoked { id: old.id }));
        if self.0.len() >= MAX_EXPORTS {
            memory.complain(Setback::Ipc, format_args!("a link has {MAX_EXPORTS} allocations already"));
            return Err(Path::Refused);
        }
        let handle = block.export().map_err(|error| memory.complain(Setback::Ipc, error));
        self.0.insert(block, handle.is_ok());
        tell(Change::Exported {
            id: block.id,
            addresses: block.addresses(),
            handle: handle.or(Err(Path::Refused))?,
        });
        Ok(block.id)
    }

    /// Revokes what the program has freed, since the peer's mapping keeps its pages.
    pub fn revoke_freed(&mut self, tell: impl Fn(Change)) {
        self.0.remove_freed(|block| tell(Change::Revoked { id: block.id }));
    }
}
