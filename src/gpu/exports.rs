//! The allocations on GPUs that one peer on this host may map by CUDA IPC.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::blocks::Blocks;
use super::cuda::Handle;
use super::paths::Path;
use super::shared_blocks::SharedBlock;
use super::staging::{GpuMemory, Setback};

/// How many allocations a link may have exported at once. Part of the protocol.
pub(super) const MAX_EXPORTS: usize = 1 << 16;

/// What the peer must be told.
pub(crate) enum Change {
    Exported { id: u64, addresses: Range<usize>, handle: Handle },
    Revoked { id: u64 },
}

struct Export {
    /// The export is revoked once this has gone.
    shared: Weak<SharedBlock>,
    /// Whether the driver has agreed.
    is_granted: bool,
}

#[derive(Default)]
pub(crate) struct Exports(Blocks<Export>);

impl Exports {
    /// Exports an allocation unless the peer has it. Returns its id, or why values in it are staged.
    pub fn export(
        &mut self,
        memory: &GpuMemory,
        shared: &Arc<SharedBlock>,
        tell: impl Fn(Change),
    ) -> Result<u64, Path> {
        let (block, shared) = (shared.block, Arc::downgrade(shared));
        if let Some(export) = self.0.get_mut(&block) {
            // It may have been unpinned, and pinned again.
            export.shared = shared;
            return if export.is_granted { Ok(block.id) } else { Err(Path::Refused) };
        }
        // First, since the peer cannot map an allocation while it has an earlier one at its addresses.
        self.0.remove_under(&block, |old, _| tell(Change::Revoked { id: old.id }));
        if self.0.len() >= MAX_EXPORTS {
            memory.complain(Setback::Ipc, format_args!("a link has {MAX_EXPORTS} allocations already"));
            return Err(Path::Refused);
        }
        let handle = block.export().map_err(|error| memory.complain(Setback::Ipc, error));
        self.0.insert(block, Export { shared, is_granted: handle.is_ok() });
        tell(Change::Exported {
            id: block.id,
            addresses: block.addresses(),
            handle: handle.or(Err(Path::Refused))?,
        });
        Ok(block.id)
    }

    /// Revokes what is no longer shared, or has been freed, since the peer's mapping keeps its pages.
    pub fn revoke_freed(&mut self, tell: impl Fn(Change)) {
        self.0.retain(|block, export| {
            let is_gone = export.shared.strong_count() == 0 || block.is_freed();
            if is_gone {
                tell(Change::Revoked { id: block.id });
            }
            !is_gone
        });
    }
}
