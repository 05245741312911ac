//! What the allocator tells whoever registers memory with network adapters. A registration holds pages, so it must end
//! before they go.

use std::ops::Range;

pub(crate) trait Registrar: Send + Sync {
    /// Registers memory that the library has mapped, now or once there are adapters. The error says why the adapters refuse it.
    fn adopt(&self, addresses: Range<usize>) -> Result<(), String>;

    /// Undoes `adopt`, for memory that is about to be unmapped or to lose its pages.
    fn disown(&self, addresses: Range<usize>);

    /// Keeps the reason why memory could not be registered, for a warning.
    fn complain(&self, why: String);

    /// Says that a block is about to lose its pages or its bounds. Any node of the process may have pinned it.
    fn forget(&self, addresses: Range<usize>);

    /// Whether `forget` would have to wait, as it does while a thread registers memory.
    fn is_busy(&self) -> bool;
}

/// The registrar of a pool that no adapter uses.
#[cfg(test)]
pub(super) struct NoAdapters;

#[cfg(test)]
impl Registrar for NoAdapters {
    fn adopt(&self, _: Range<usize>) -> Result<(), String> {
        Err("there is no adapter".into())
    }
    fn disown(&self, _: Range<usize>) {}
    fn complain(&self, _: String) {}
    fn forget(&self, _: Range<usize>) {}
    fn is_busy(&self) -> bool {
        false
    }
}
