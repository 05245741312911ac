//! Memory that a program takes for its own values, of the kind that its links move fastest.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::shelf::Shelf;
use super::{Buffer, Extent, IN_PLACE_FROM, Pool};
use crate::error::Result;
use crate::sys::Birth;

/// A pool's share in that.
#[derive(Default)]
pub(crate) struct Tensors {
    /// Made for the first large tensor, if the system allows it.
    shelf: OnceLock<Option<Shelf>>,
    /// The bytes of the tensors that are on it.
    pub shelved_bytes: AtomicU64,
    /// The bytes that peers have been given to copy from it.
    pub offered_bytes: AtomicU64,
}

impl Tensors {
    pub fn shelf(&self) -> Option<&Shelf> {
        self.shelf.get()?.as_ref()
    }
}

enum Home {
    Shelf(Arc<Pool>, Birth),
    Private(#[expect(dead_code, reason = "the field exists to be dropped")] Buffer),
}

/// Aligned bytes that start as zeros.
pub(crate) struct TensorMemory {
    bytes: NonNull<[u8]>,
    home: Home,
}

// SAFETY: it is the only owner of its bytes.
unsafe impl Send for TensorMemory {}
// SAFETY: it gives out only their address.
unsafe impl Sync for TensorMemory {}

impl TensorMemory {
    /// The first call's `budget` sizes the shelf. What finds no place there is private, and as good as any other memory.
    pub fn new(pool: &Arc<Pool>, len: usize, budget: u64) -> Result<Self> {
        let shelf = || pool.tensors.shelf.get_or_init(|| Shelf::new(budget).ok()).as_ref();
        let Some(bytes) = (len >= IN_PLACE_FROM && budget > 0).then(|| shelf()?.take(len)).flatten() else {
            let mut buffer = pool.buffer(len)?;
            buffer.fill(0);
            let bytes = NonNull::slice_from_raw_parts(buffer.as_raw(), len);
            return Ok(Self { bytes, home: Home::Private(buffer) });
        };
        pool.tensors.shelved_bytes.fetch_add(len as u64, Relaxed);
        pool.registry.pin(addresses_of(bytes));
        Ok(Self { bytes, home: Home::Shelf(pool.clone(), Birth::now()) })
    }

    pub fn as_raw(&self) -> NonNull<[u8]> {
        self.bytes
    }

    /// Whether this is a forked child, which lacks the bytes.
    pub fn is_missing(&self) -> bool {
        matches!(self.home, Home::Shelf(_, birth) if birth.is_inherited())
    }
}

fn addresses_of(bytes: NonNull<[u8]>) -> Range<usize> {
    Extent::Host(bytes).addresses()
}

impl Drop for TensorMemory {
    fn drop(&mut self) {
        let (Home::Shelf(pool, _), false) = (&self.home, self.is_missing()) else { return };
        pool.registry.unpin(addresses_of(self.bytes));
        pool.tensors.shelved_bytes.fetch_sub(self.bytes.len() as u64, Relaxed);
        // SAFETY: they came from this shelf, and their owner is going.
        unsafe { pool.tensors.shelf().expect("the bytes are on it").put_back(self.bytes) };
    }
}
